package e2e

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetprof/fleetprof/aggregate"
	"github.com/fleetprof/fleetprof/internal/store/storeurl"
	"github.com/fleetprof/fleetprof/internal/testkit/rows"
	"github.com/fleetprof/fleetprof/internal/testkit/testenv"
	"github.com/fleetprof/fleetprof/internal/testkit/testfleet"
)

// serveExample does what the README does, and returns the page's URL and the store.
func serveExample(t testing.TB) (url, folder string) {
	folder = t.TempDir()
	fleetprof(t, "run", "--store", folder, testenv.Root("examples", "fleet"))
	_, url = startServe(t, "--store", folder)
	return url + "/", folder
}

func serveRows(t testing.TB, stored []aggregate.Row) (url string) {
	folder := t.TempDir()
	bucket, err := storeurl.Open(t.Context(), folder)
	testfleet.Must(t, err)
	rows.Commit(t, bucket, "rows", stored)
	_, url = startServe(t, "--store", folder)
	return url + "/"
}

// shopStacks gives each stack of a made-up service its weight. A name after + is inlined, and one after ^ is the kernel's.
var shopStacks = map[string]float64{
	"Server::Poll epoll_wait ^do_syscall_64 ^ep_poll ^schedule":                                                3,
	"Server::Read tls::Decrypt aes_gcm_decrypt":                                                                6,
	"Server::Read recv ^do_syscall_64 ^tcp_recvmsg ^copy_to_user":                                              4,
	"Server::Write send ^do_syscall_64 ^tcp_sendmsg ^tcp_write_xmit ^ip_output":                                6,
	"Server::Write tls::Encrypt aes_gcm_encrypt":                                                               5,
	"Router::Dispatch http::ParseHeaders +http::NextToken":                                                     4,
	"Router::Dispatch Checkout::Handle json::Parse json::ParseObject json::ParseString +utf8::Validate":        8,
	"Router::Dispatch Checkout::Handle json::Parse json::ParseObject json::ParseNumber strtod":                 3,
	"Router::Dispatch Checkout::Handle json::Parse json::ParseObject +Arena::Grow malloc":                      3,
	"Router::Dispatch Checkout::Handle Cart::Price TaxTable::Find +std::lower_bound<Rate>":                     7,
	"Router::Dispatch Checkout::Handle Cart::Price +Money::Round":                                              3,
	"Router::Dispatch Checkout::Handle Cart::Price Coupon::Validate":                                           2,
	"Router::Dispatch Checkout::Handle Order::Store db::Execute db::Encode +PutVarint":                         4,
	"Router::Dispatch Checkout::Handle Order::Store db::Execute zstd_compress":                                 6,
	"Router::Dispatch Catalog::Handle Index::Search Postings::Intersect +Postings::Seek":                       9,
	"Router::Dispatch Catalog::Handle Index::Search Ranker::Score":                                             4,
	"Router::Dispatch Catalog::Handle json::Write +Buffer::Append memcpy":                                      4,
	"Router::Dispatch Checkout::Handle Cart::Price Coupon::Validate Regex::Compile Regex::BuildNFA":            24,
	"Router::Dispatch Checkout::Handle Cart::Price Coupon::Validate Regex::Compile Regex::BuildNFA malloc":     9,
	"Router::Dispatch Checkout::Handle Cart::Price Coupon::Validate Regex::Compile Regex::Parse +Regex::Token": 8,
}

// shopRows makes a day of six hosts. At 15:00 three of them get release 1.10, which compiles a pattern for each coupon.
func shopRows() (all []aggregate.Row) {
	random := rand.New(rand.NewPCG(1, 0))
	for _, text := range slices.Sorted(maps.Keys(shopStacks)) {
		stack := shopStack("start_thread Worker::Run " + text)
		for step := range 144 {
			for host := 1; host <= 6; host++ {
				release := "1.9"
				if step >= 90 && host > 3 {
					release = "1.10"
				} else if strings.Contains(text, "Regex") {
					continue
				}
				samples := int64(shopStacks[text] * (800 + 40*float64(host) + 300*random.Float64()))
				all = append(all, aggregate.Row{
					Time: rows.Start.Add(time.Duration(step) * 10 * time.Minute).UnixMicro(), Series: rows.CPU("shop", fmt.Sprintf("web-%d", host), "release", release),
					Stack: stack, Unwind: aggregate.Complete, Counts: aggregate.Counts{Samples: samples, Value: samples * 1e7},
				})
			}
		}
	}
	return all
}

func shopStack(text string) aggregate.Stack {
	var locations []*aggregate.Location
	var frames []aggregate.Frame
	for _, word := range slices.Backward(strings.Fields(text)) {
		name := strings.TrimLeft(word, "+^")
		file, _, _ := strings.Cut(strings.ToLower(name), "::")
		frames = append(frames, aggregate.Frame{Function: name, SystemName: name, File: "src/" + file + ".cc", Line: uint32(len(text))})
		if word[0] != '+' {
			locations = append(locations, aggregate.NewLocation(aggregate.Location{Binary: "/opt/shop", Kernel: word[0] == '^', Frames: frames}))
			frames = nil
		}
	}
	return aggregate.NewStack(locations)
}

// manyStacks makes n distinct stacks over 20,000 functions. Each branches off an earlier one, and a few are heavy, as in a real profile.
func manyStacks(n int) []aggregate.Row {
	random := rand.New(rand.NewPCG(2, 0))
	functions := make([]*aggregate.Location, 20000)
	for i := range functions {
		name := fmt.Sprintf("module%d::Class%d<std::vector<int>>::Method%d", i%50, i%700, i)
		functions[i] = aggregate.NewLocation(aggregate.Location{Binary: "/bin/app", Frames: []aggregate.Frame{{Function: name, SystemName: name}}})
	}
	paths, series := [][]*aggregate.Location{functions[:12]}, rows.CPU("big", "h1")
	all := make([]aggregate.Row, n)
	for i := range all {
		path := slices.Concat([]*aggregate.Location{functions[random.IntN(len(functions))], functions[i%len(functions)]}, paths[random.IntN(len(paths))])
		paths = append(paths, path)
		samples := int64(1 / (random.Float64() + 0.0001))
		all[i] = aggregate.Row{Time: rows.Start.UnixMicro(), Series: series, Stack: aggregate.NewStack(path), Unwind: aggregate.Complete, Counts: aggregate.Counts{Samples: samples, Value: samples * 1e7}}
	}
	return all
}
