package detect

import (
	"cmp"
	"math"
	"slices"
)

// medianOfChiSquare is that of the square of a standard normal variable.
const medianOfChiSquare = 0.455

// likelihoods turns deviances into chances that add up to 1.
func likelihoods(deviances []float64) []float64 {
	chances, least := make([]float64, len(deviances)), slices.Min(deviances)
	for i, deviance := range deviances {
		chances[i] = math.Exp((least - deviance) / 2)
	}
	total := sum(chances)
	for i := range chances {
		chances[i] /= total
	}
	return chances
}

// criticalZ returns the score that a standard normal variable exceeds with the given chance.
func criticalZ(chance float64) float64 { return math.Sqrt2 * math.Erfcinv(2*max(chance, 1e-15)) }

// normalScore turns Student's t into the normal score with the same tail, by Wallace's approximation.
func normalScore(t, freedom float64) float64 {
	return math.Copysign(math.Sqrt(freedom*math.Log1p(t*t/freedom))*(8*freedom+1)/(8*freedom+3), t)
}

// toRoot puts a share on the scale where sampling noise is the same for all shares: a variance of 1/samples at most.
func toRoot(share float64) float64 { return 2 * math.Sqrt(max(share, 0)) }

func toRoots(shares []float64) []float64 {
	roots := make([]float64, len(shares))
	for i, share := range shares {
		roots[i] = toRoot(share)
	}
	return roots
}

func toShare(root float64) float64 { return square(max(root, 0) / 2) }

func sum(values []float64) (total float64) {
	for _, value := range values {
		total += value
	}
	return total
}

func square(x float64) float64 { return x * x }

// dot keeps four sums, which a processor adds side by side.
func dot(a, b []float64) float64 {
	var s0, s1, s2, s3 float64
	for ; len(a) >= 4 && len(b) >= 4; a, b = a[4:], b[4:] {
		s0, s1, s2, s3 = s0+a[0]*b[0], s1+a[1]*b[1], s2+a[2]*b[2], s3+a[3]*b[3]
	}
	for i, x := range a {
		s0 += x * b[i]
	}
	return s0 + s1 + s2 + s3
}

// addScaled adds factor*x to into.
func addScaled(into []float64, factor float64, x []float64) {
	x = x[:len(into)]
	for i := range into {
		into[i] += factor * x[i]
	}
}

// ratio is 0 where there is nothing to divide by.
func ratio(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Clone(values)
	slices.Sort(sorted)
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

type weighted struct{ value, weight float64 }

func weightedMedian(values []weighted) float64 {
	slices.SortFunc(values, func(a, b weighted) int { return cmp.Compare(a.value, b.value) })
	var total, below float64
	for _, v := range values {
		total += v.weight
	}
	for _, v := range values {
		if below += v.weight; below >= total/2 {
			return v.value
		}
	}
	return 0
}

// matrix is square and symmetric.
type matrix [][]float64

func newMatrix(size int) matrix {
	m := make(matrix, size)
	for i := range m {
		m[i] = make([]float64, size)
	}
	return m
}

// times takes four rows at once, whose sums a processor adds side by side. Much of a search's time is spent here.
func (m matrix) times(x []float64) []float64 {
	product, i := make([]float64, len(m)), 0
	for ; i+4 <= len(m); i += 4 {
		r0, r1, r2, r3 := m[i][:len(x)], m[i+1][:len(x)], m[i+2][:len(x)], m[i+3][:len(x)]
		var s0, s1, s2, s3 float64
		for j, v := range x {
			s0, s1, s2, s3 = s0+r0[j]*v, s1+r1[j]*v, s2+r2[j]*v, s3+r3[j]*v
		}
		product[i], product[i+1], product[i+2], product[i+3] = s0, s1, s2, s3
	}
	for ; i < len(m); i++ {
		product[i] = dot(m[i], x)
	}
	return product
}

// invert replaces a positive definite matrix by its inverse, and returns the logarithm of its determinant.
// It reads only the lower triangle, and sweeps that on each pivot in turn, which leaves minus the inverse.
func (m matrix) invert() (logDeterminant float64) {
	column := make([]float64, len(m))
	for k := range m {
		pivot := m[k][k]
		logDeterminant += math.Log(pivot)
		for i := range m {
			column[i] = m[max(i, k)][min(i, k)]
		}
		for i, row := range m {
			addScaled(row[:i+1], -column[i]/pivot, column)
		}
		for i := range m {
			m[max(i, k)][min(i, k)] = column[i] / pivot
		}
		m[k][k] = -1 / pivot
	}
	for i, row := range m {
		for j := range i + 1 {
			row[j] = -row[j]
			m[j][i] = row[j]
		}
	}
	return logDeterminant
}
