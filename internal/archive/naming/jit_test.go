package naming

import (
	"fmt"
	"testing"
)

var jitNames = map[string]string{
	"JS:*price /srv/41/app.js:1:15":                              "price|/srv/41/app.js|1",
	"LazyCompile:~get total /my app/a.js:7":                      "get total|/my app/a.js|7",
	"JS:^ file:///srv/a.mjs:3:1":                                 "(anonymous)|/srv/a.mjs|3",
	"JS:+'emit node:events:467:44":                               "emit|node:events|467",
	"JS:~get size main.js:2:1":                                   "get size|main.js|2",
	"Script:~ :1:1":                                              "(anonymous)||1",
	"JS:fib-3-liftoff":                                           "fib||0",
	"Builtin:ArrayPush":                                          "Builtin:ArrayPush||0",
	"py::Cart.total:/srv/41/shop.py":                             "py::Cart.total|/srv/41/shop.py|0",
	"py::<module>:<frozen importlib._bootstrap>":                 "py::<module>|<frozen importlib._bootstrap>|0",
	"long[] shop.Cart.total(int, java.lang.String)":              "shop.Cart.total||0",
	"void shop.Cart$$Lambda$14/0x0000000800c03000.run()":         "shop.Cart$$Lambda.run||0",
	"Lshop/Cart;::total":                                         "shop.Cart.total||0",
	"Lshop/Cart;total(I)J shop/Cart.java:12":                     "shop.Cart.total|shop/Cart.java|12",
	"instance int32 [Shop] Shop.Cart::Total(int32)[QuickJitted]": "Shop.Cart::Total||0",
	"class [System.Runtime]System.String [Shop] Shop.Box`1[System.__Canon]::Get()[OptimizedTier1]": "Shop.Box`1[System.__Canon]::Get||0",
	"StubRoutines (1)": "StubRoutines (1)||0",
}

func TestJITNamesAreSplit(t *testing.T) {
	for name, want := range jitNames {
		f := Style{}.JITFrame(name)
		if got := fmt.Sprintf("%s|%s|%d", f.SystemName, f.File, f.Line); got != want {
			t.Errorf("%s gives %s, want %s", name, got, want)
		}
		if got := (Style{NoDemangle: true}).JITFrame(name).SystemName; got != name {
			t.Errorf("without demangling, %s gives %s", name, got)
		}
	}
}

func FuzzJITFrame(f *testing.F) {
	for name := range jitNames {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if name != "" && (Style{}).JITFrame(name).SystemName == "" {
			t.Errorf("%q loses its name", name)
		}
	})
}
