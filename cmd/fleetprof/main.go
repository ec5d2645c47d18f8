// Command fleetprof is the whole pipeline in one program.
package main

import (
	"os"

	"github.com/fleetprof/fleetprof/internal/cli"
	"github.com/fleetprof/fleetprof/internal/command"
)

func main() { os.Exit(command.Main(cli.Root())) }
