// Hot code in the places where C++ names are hard to match: a constructor,
// a template, lambdas, a static function, and a virtual call.
#include <cstdio>

static inline unsigned stir(unsigned x, int rounds)
{
	for (int i = 0; i < rounds; i++)
		x = x * 2654435761u + (x >> 13);
	return x;
}

struct C4Box {
	unsigned seed;
	C4Box(unsigned x, int rounds) : seed(x)
	{
		for (int i = 0; i < rounds; i++)
			seed = seed * 69069u + (seed >> 7);
	}
};

struct Ledger {
	unsigned rows[16];
	__attribute__((noinline)) explicit Ledger(unsigned x)
	{
		for (unsigned &row : rows)
			row = x = x * 31 + (x >> 3);
	}
};

template <typename F> unsigned repeat(unsigned x, int times, F step)
{
	for (int i = 0; i < times; i++)
		x = step(x);
	return x;
}

template <typename T> T twist(T x, int rounds)
{
	for (int i = 0; i < rounds; i++)
		x = (x ^ (x << 5)) * 7;
	return x;
}

struct Shape {
	virtual unsigned area(unsigned x) const = 0;
};
struct Square : Shape {
	unsigned area(unsigned x) const override { return x * x % 1000003 + x % 77; }
};
struct Line : Shape {
	unsigned area(unsigned x) const override { return x + 1; }
};

__attribute__((noinline)) unsigned measure(const Shape *const *shapes, unsigned x)
{
	for (int i = 0; i < 16; i++)
		x += shapes[i]->area(x);
	return x;
}

__attribute__((noinline)) static unsigned work(unsigned x, int rounds)
{
	x = C4Box(x, rounds).seed;
	x = twist<unsigned>(x, rounds);
	x = repeat(x, rounds, [rounds](unsigned y) {
		y = y * y + rounds;
		return y % 1000003 + (y << 9);
	});
	return stir(x, rounds) + Ledger(x).rows[x & 15];
}

int main(int argc, char **)
{
	Square square;
	Line line;
	const Shape *shapes[16];
	for (int i = 0; i < 16; i++)
		shapes[i] = i == argc ? static_cast<Shape *>(&line) : &square;
	unsigned x = 1;
	for (int i = 0; i < 600000; i++)
		x = measure(shapes, work(x + i, 15 + argc));
	std::printf("%u\n", x);
}
