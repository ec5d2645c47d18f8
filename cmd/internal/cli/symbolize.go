package cli

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/fleetprof/fleetprof/internal/elfimage"
	"github.com/fleetprof/fleetprof/internal/format/safetext"
	"github.com/fleetprof/fleetprof/symbolize"
)

func symbolizeCommand() *cobra.Command {
	var symbols symbolFlags
	var location string
	var mangled bool
	cmd := &cobra.Command{
		Use:   "symbolize FILE-OR-BUILD-ID",
		Short: "Name the addresses on standard input",
		Long: `Reads hexadecimal ELF addresses from standard input, and writes one line of JSON for each:

  {"address":"0x1139","frames":[{"function":"main","file":"/src/app.c","line":7}],"error":""}

Frames are innermost first. An address that has no name gets an error, and the rest go on.`,
		Example: "  echo 0x1139 | fleetprof symbolize ./app",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			options := symbols.options()
			if options.Store, err = symbolize.OpenStore(cmd.Context(), location); err != nil {
				return err
			}
			options.Local = true
			target, err := symbolizeTarget(args[0])
			if err != nil {
				return err
			}
			symbolizer, err := symbolize.New(options)
			if err != nil {
				return err
			}
			defer symbolizer.Close()
			module, err := symbolizer.Module(cmd.Context(), target.BuildID, target.MappedPath)
			if errors.Is(err, symbolize.ErrNotFound) {
				return fmt.Errorf("%w; give its file with --symbols, or add it with 'fleetprof symbols add'", err)
			} else if err != nil {
				return err
			}
			defer module.Release()
			printer := &addressPrinter{module: module, mangled: mangled}
			err = printer.run(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
			for _, problem := range module.Problems() {
				fmt.Fprintf(cmd.ErrOrStderr(), "warning: %s\n", safetext.Printable(problem.Error()))
			}
			return err
		},
	}
	symbols.register(cmd)
	cmd.Flags().StringVar(&location, "store", "fleetprof-data", "`FOLDER` or s3:// URL of a store whose symbols to use too")
	cmd.Flags().BoolVar(&mangled, "no-demangle", false, "give linkage names, and for the outermost frame its ELF symbol")
	return cmd
}

// symbolizeTarget takes an argument for a file if there is one of that name, and else for a build ID.
func symbolizeTarget(argument string) (symbolize.Request, error) {
	if _, err := os.Stat(argument); err != nil && isHexadecimal(argument) {
		return symbolize.Request{BuildID: argument}, nil
	}
	image, err := elfimage.Open(argument)
	if err != nil {
		return symbolize.Request{}, fmt.Errorf("%w; give an ELF file or a build ID", err)
	}
	defer image.Close()
	path, err := filepath.Abs(argument)
	return symbolize.Request{BuildID: image.ID(), MappedPath: path}, err
}

func isHexadecimal(text string) bool {
	_, err := hex.DecodeString(text)
	return err == nil
}

// addressPrinter answers addresses. It writes JSON by hand, since reflection would cost ten times the lookup.
type addressPrinter struct {
	module  *symbolize.Module
	mangled bool
	frames  []symbolize.Frame
}

// run answers each address before it waits for more, so that another program can hold a dialogue with it.
func (p *addressPrinter) run(ctx context.Context, input io.Reader, output io.Writer) error {
	const bufferBytes = 64 << 10
	out := bufio.NewWriterSize(output, bufferBytes)
	words := bufio.NewScanner(&dialogue{ctx, input, out})
	words.Buffer(make([]byte, bufferBytes), bufferBytes)
	words.Split(bufio.ScanWords)
	var line []byte
	for words.Scan() {
		line = p.appendAnswer(line[:0], bytes.TrimPrefix(words.Bytes(), []byte("\uFEFF")))
		if _, err := out.Write(line); err != nil {
			return err
		}
	}
	if errors.Is(words.Err(), bufio.ErrTooLong) {
		return errors.Join(out.Flush(), errors.New("standard input is not a list of addresses: it has a word of more than 64 KiB"))
	}
	return errors.Join(words.Err(), out.Flush())
}

// dialogue flushes the answers so far before each read, and ends a read that is interrupted.
type dialogue struct {
	ctx     context.Context
	input   io.Reader
	answers *bufio.Writer
}

func (d *dialogue) Read(into []byte) (int, error) {
	if err := d.answers.Flush(); err != nil {
		return 0, err
	}
	type outcome struct {
		n   int
		err error
	}
	done := make(chan outcome, 1)
	go func() {
		n, err := d.input.Read(into)
		done <- outcome{n, err}
	}()
	select {
	case read := <-done:
		return read.n, read.err
	case <-d.ctx.Done():
		return 0, context.Cause(d.ctx)
	}
}

func (p *addressPrinter) appendAnswer(line, word []byte) []byte {
	digits := word
	if len(word) > 2 && word[0] == '0' && word[1]|0x20 == 'x' {
		digits = word[2:]
	}
	number, err := strconv.ParseUint(string(digits), 16, 64)
	if err != nil {
		return fmt.Appendf(line, `{"address":%s,"frames":[],"error":"not a hexadecimal address"}`+"\n", appendJSONString(nil, string(word)))
	}
	address := symbolize.Address(number)
	line = append(strconv.AppendUint(append(line, `{"address":"0x`...), number, 16), `","frames":[`...)
	p.frames = p.module.Frames(p.frames[:0], address)
	if len(p.frames) == 0 {
		return append(appendJSONString(append(line, `],"error":`...), p.module.WhyUnnamed(address).Error()), "}\n"...)
	}
	for i := range p.frames {
		frame := &p.frames[i]
		name := frame.Function
		if p.mangled && i == len(p.frames)-1 {
			name, _, _ = p.module.PhysicalName(address)
		} else if p.mangled {
			name = frame.SystemName
		}
		line = appendJSONString(append(line, `{"function":`...), name)
		line = appendJSONString(append(line, `,"file":`...), frame.File)
		line = append(strconv.AppendUint(append(line, `,"line":`...), uint64(frame.Line), 10), "},"...)
	}
	return append(line[:len(line)-1], "],\"error\":\"\"}\n"...)
}

// appendJSONString quotes text. Names and paths hardly ever need an escape, so that is checked first, eight bytes at a time.
func appendJSONString(line []byte, text string) []byte {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	start := len(line)
	line = append(append(append(line, '"'), text...), "        "...)
	var special uint64
	for rest := line[start+1:]; len(rest) > 8; rest = rest[8:] {
		// A byte's high bit ends up set if it is not ASCII, is below a space, or is a quote or a backslash.
		word := binary.LittleEndian.Uint64(rest)
		special |= word | (word - ' '*ones) | (word ^ '"'*ones - ones) | (word ^ '\\'*ones - ones)
	}
	if special&highBits == 0 {
		return append(line[:len(line)-8], '"')
	}
	quoted, _ := json.Marshal(text)
	return append(line[:start], quoted...)
}
