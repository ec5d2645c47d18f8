package main

func mix(x uint32) uint32 { return x*2654435761 ^ x>>3 }

// cold is a function of its own, whatever such a suffix means in C.
//
//go:noinline
func cold(n uint32) (sum uint32) {
	for i := range n {
		sum += mix(sum + i)
	}
	return sum
}

func main() { println(cold(100)) }
