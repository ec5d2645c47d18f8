package bus

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/fleetprof/fleetprof/internal/format/secret"
)

// userPattern finds a user name that can be part of a subject. A name with no password is a token, and so secret.
var userPattern = regexp.MustCompile(`^\w+://([\w-]+):[^@/]+@`)

// Connect opens a connection that, once made, outlasts any outage.
// credentials names a NATS .creds file, or is empty. security may be nil.
func Connect(servers, credentials string, security *tls.Config, extra ...nats.Option) (*nats.Conn, error) {
	servers = secret.URL(servers)
	options := []nats.Option{
		nats.Name("fleetprof"),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(500 * time.Millisecond),
		// What is published during an outage must fail, not arrive after its retry.
		nats.ReconnectBufSize(-1),
		nats.PingInterval(10 * time.Second),
		nats.IgnoreAuthErrorAbort(),
		// The default handler prints. Whoever waits for a reply reports its absence.
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}
	if user := userPattern.FindStringSubmatch(servers); user != nil {
		// A user can then be allowed its own replies and no one else's.
		options = append(options, nats.CustomInboxPrefix(nats.InboxPrefix+user[1]))
	}
	if credentials != "" {
		options = append(options, nats.UserCredentials(credentials))
	}
	if security != nil {
		options = append(options, nats.Secure(security))
	}
	conn, err := nats.Connect(servers, append(options, extra...)...)
	if malformed, ok := errors.AsType[*url.Error](err); ok { // Its text holds the password.
		return nil, fmt.Errorf("the NATS address is not like nats://USER:PASSWORD@HOST:4222 (%s failed)", malformed.Op)
	}
	if err != nil {
		return nil, fmt.Errorf("NATS at %s: %w", Redact(servers), err)
	}
	return conn, nil
}

// Unreachable reports whether an error of [Connect] is transient. A refused password or certificate is not.
func Unreachable(err error) bool {
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return failure.Op != "remote error" // That is a TLS alert.
	}
	return errors.Is(err, nats.ErrNoServers) || errors.Is(err, nats.ErrTimeout) || strings.HasSuffix(err.Error(), "EOF")
}

// Redact removes user names, passwords and tokens from a list of URLs.
func Redact(servers string) string {
	list := strings.Split(servers, ",")
	for i, server := range list {
		list[i] = server[strings.LastIndexByte(server, '@')+1:]
	}
	return strings.Join(list, ",")
}

// ClientTLS reads a client's PEM files, any of which may be unnamed. With none it returns nil.
func ClientTLS(authority, certificate, key string) (*tls.Config, error) {
	if authority == "" && certificate == "" && key == "" {
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if authority != "" {
		var err error
		if config.RootCAs, err = Authorities(authority); err != nil {
			return nil, err
		}
	}
	if certificate != "" || key != "" {
		pair, err := tls.LoadX509KeyPair(certificate, key)
		if err != nil {
			return nil, fmt.Errorf("certificate %q with key %q: %w", certificate, key, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// Authorities reads a PEM file of certificate authorities.
func Authorities(path string) (*x509.CertPool, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return pool, nil
}
