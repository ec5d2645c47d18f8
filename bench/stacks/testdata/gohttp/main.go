// A server that answers with JSON. It prints its address, on loopback.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"time"
)

func orders(w http.ResponseWriter, r *http.Request) {
	list := make([]map[string]any, 50)
	for i := range list {
		list[i] = map[string]any{"id": i, "path": r.URL.Path, "time": time.Now()}
	}
	if err := json.NewEncoder(w).Encode(list); err != nil {
		log.Print(err)
	}
}

func main() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(listener.Addr())
	log.Fatal(http.Serve(listener, http.HandlerFunc(orders)))
}
