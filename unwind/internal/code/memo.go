package code

import "sync"

// maxAnswers bounds a memo of small answers.
const maxAnswers = 1 << 16

// memo remembers the answers of a pure function. The zero value is ready for concurrent use.
type memo[K comparable, V any] struct {
	mutex   sync.Mutex
	answers map[K]V
}

// get holds no lock while find runs, so find may use the memo too.
func (m *memo[K, V]) get(key K, find func(K) V) V {
	answer, known := m.lookUp(key)
	if !known {
		answer = find(key)
		m.keep(key, answer, maxAnswers)
	}
	return answer
}

func (m *memo[K, V]) lookUp(key K) (answer V, known bool) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	answer, known = m.answers[key]
	return answer, known
}

// keep starts afresh when the memo is at its limit.
func (m *memo[K, V]) keep(key K, answer V, limit int) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.answers == nil || len(m.answers) >= limit {
		m.answers = map[K]V{}
	}
	m.answers[key] = answer
}
