// Command fleetprof is the whole pipeline in one program.
package main

import (
	"os"

	"github.com/fleetprof/fleetprof/cmd/internal/cli"
	"github.com/fleetprof/fleetprof/cmd/internal/command"
)

func main() { os.Exit(command.Main(cli.Root())) }
