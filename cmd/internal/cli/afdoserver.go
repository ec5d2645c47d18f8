package cli

import (
	"errors"
	"io"
	"net/http"
	"net/url"
	"os"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/cmd/internal/ondemand"
	"github.com/fleetprof/fleetprof/cmd/internal/server/queryapi"
)

// usesServer reports whether a server is to make the profile. One that only the environment names gives way to --store.
func (f *afdoCreateFlags) usesServer(cmd *cobra.Command) bool {
	return f.server.URL != "" && (!cmd.Flags().Changed("store") || f.server.URL != os.Getenv("FLEETPROF_SERVER"))
}

// askServer leaves the output alone if it holds that profile already, so that nothing is built again.
func (f *afdoCreateFlags) askServer(cmd *cobra.Command, request *ondemand.Request) error {
	values := url.Values{}
	for name, value := range map[string]string{
		"binary": request.Wanted.Name, "build-id": request.Wanted.BuildID, "format": string(request.Format),
		"event": f.event, "select": f.selector, "from": f.from, "to": f.to, "previous": f.previous.flag,
	} {
		if value != "" {
			values.Set(name, value)
		}
	}
	server, err := f.server.Client()
	if err != nil {
		return err
	}
	defer server.Close()
	response, err := server.GetUnless(cmd.Context(), queryapi.CreateRoute+"?"+values.Encode(), tagOfOutput(f.output))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	profile := &ondemand.Profile{Summary: response.Header.Get(queryapi.SummaryHeader), Notes: response.Header.Values(queryapi.NoteHeader)}
	switch {
	case profile.Summary != "" && response.StatusCode == http.StatusNotModified:
		f.summarize(cmd, "Kept", profile)
		return nil
	case profile.Summary == "" || response.StatusCode != http.StatusOK:
		return queryRefusal(response)
	}
	// It is read whole first, since the output may be a link or a pipe, which cannot be replaced in one step.
	data, err := io.ReadAll(io.LimitReader(response.Body, maxProfileBytes+1))
	if err != nil {
		return err
	} else if len(data) > maxProfileBytes {
		return errors.New("the server's answer is over the limit of 1 GiB for a profile")
	}
	profile.Write = func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}
	return f.write(cmd, profile)
}

// tagOfOutput returns the ETag of a plain file, or nothing.
func tagOfOutput(path string) string {
	if info, err := os.Stat(path); path == "-" || err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	tag, _ := queryapi.ProfileTag(file) // With none, the profile is fetched.
	return tag
}
