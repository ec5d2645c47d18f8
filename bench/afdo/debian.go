package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// fetchSource unpacks a source package from the mirror that this system uses, and returns its folder.
func (b *bench) fetchSource(name string) (string, error) {
	folder := filepath.Join(b.dir, name+"-source")
	if _, err := os.Stat(folder); err == nil {
		return folder, nil
	}
	aptGet, err := b.aptGet()
	if err != nil {
		return "", err
	}
	if err := errors.Join(b.runAll(append(aptGet, "source", "--download-only", name)), os.Mkdir(folder, 0o755)); err != nil {
		return "", err
	}
	archives, _ := filepath.Glob(filepath.Join(b.dir, name+"_*.orig.tar.*z*"))
	return folder, b.runAll(append([]string{"tar", "-C", folder, "--strip-components=1", "-xf"}, archives...))
}

// aptGet returns the command for an apt that knows source packages, and leaves the system's own state alone.
func (b *bench) aptGet() ([]string, error) {
	apt := filepath.Join(b.dir, "apt")
	command := []string{"apt-get", "-o", "Dir::Etc::SourceList=/dev/null", "-o", "Dir::Etc::SourceParts=" + apt, "-o", "Dir::State::Lists=" + apt + "/lists", "-o", "Dir::Cache=" + apt}
	if _, err := os.Stat(apt); err == nil {
		return command, nil
	}
	binary, err := os.ReadFile("/etc/apt/sources.list.d/debian.sources")
	if err != nil {
		return nil, err
	}
	release, _, _ := bytes.Cut(binary, []byte("\n\n")) // The security updates that follow it come and go.
	sources := regexp.MustCompile(`(?m)^Types:.*$`).ReplaceAll(release, []byte("Types: deb-src"))
	if err := errors.Join(os.MkdirAll(filepath.Join(apt, "lists", "partial"), 0o755), os.WriteFile(filepath.Join(apt, "debian.sources"), sources, 0o600)); err != nil {
		return nil, err
	}
	return command, b.runAll(slices.Concat(command, []string{"update"}))
}
