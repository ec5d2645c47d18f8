// Command fleetprof-agent is 'fleetprof agent' alone, small enough for devices.
package main

import (
	"os"

	"github.com/fleetprof/fleetprof/cmd/internal/agentcli"
	"github.com/fleetprof/fleetprof/cmd/internal/command"
)

func main() { os.Exit(command.MainAlone(agentcli.Command("fleetprof-agent", "fleetprof-agent"))) }
