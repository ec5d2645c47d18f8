package symbolize

func (h *search) findSplits() error { return nil }
