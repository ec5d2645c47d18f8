package symbolize

// CachedRules returns what [Module.CacheRules] was last given for these files, by any process of this very program, or nil.
func (m *Module) CachedRules() []byte { return m.owner.cache.Recall(m.rulesName(), m.identity) }

// CacheRules keeps the unwind rules that were compiled from [Module.Files] beside the module's index.
func (m *Module) CacheRules(rules []byte) {
	if m.Intact() {
		m.owner.cache.Keep(m.rulesName(), m.identity, rules)
	}
}

func (m *Module) rulesName() string {
	return "rules-" + asRecorded(m.BuildID()) + "-" + m.identity
}
