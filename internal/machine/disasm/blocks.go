package disasm

import "slices"

func (f *Function) findBlocks(entry uint64, memory Memory) {
	cases := f.tableTargets(memory)
	leaders := f.leaders(entry, cases)
	for i := range f.Instructions {
		if leaders[i] {
			f.Blocks = append(f.Blocks, Block{First: i})
		}
		f.Blocks[len(f.Blocks)-1].End = i + 1
	}
	for i := range f.Blocks {
		f.link(i)
	}
	if slices.ContainsFunc(f.Blocks, func(b Block) bool { return b.Dispatches }) {
		f.findCases(entry, cases)
	}
}

// leaders marks the instructions that begin a block.
func (f *Function) leaders(entry uint64, cases []int) []bool {
	leaders := make([]bool, len(f.Instructions))
	mark := func(address uint64) {
		if i, ok := f.startingAt(address); ok {
			leaders[i] = true
		}
	}
	mark(entry)
	for _, i := range cases {
		leaders[i] = true
	}
	inGap := false // between a jump that is always taken and the next real instruction
	for i, in := range f.Instructions {
		if i == 0 || f.Instructions[i-1].endsBlock() || f.Instructions[i-1].End() != in.Address || inGap && in.Kind != Padding {
			leaders[i] = true
		}
		inGap = in.endsBlock() && !in.Conditional || inGap && in.Kind == Padding
		if in.Kind == Jump {
			mark(in.Target)
		}
	}
	return leaders
}

func (f *Function) link(index int) {
	block := &f.Blocks[index]
	last := f.Instructions[block.End-1]
	if !last.endsBlock() || last.Conditional {
		if block.End < len(f.Instructions) && f.Instructions[block.End].Address == last.End() {
			block.Next = append(block.Next, index+1)
		}
	}
	switch last.Kind {
	case Jump:
		if target, inside := f.startingAt(last.Target); inside {
			block.Next = append(block.Next, f.BlockOf(target))
		} else {
			block.Leaves = true
		}
	case IndirectJump:
		block.Dispatches = true
	case Return:
		block.Leaves = true
	}
}

// findCases takes the targets of the jump tables that could be read, and all code that nothing else reaches.
func (f *Function) findCases(entry uint64, targets []int) {
	reached := make([]bool, len(f.Blocks))
	if i, ok := f.Find(entry); ok {
		reached[f.BlockOf(i)] = true
	}
	for i, block := range f.Blocks {
		if reached[i] || !f.onlyPadding(block) {
			for _, next := range block.Next {
				reached[next] = true
			}
		}
	}
	for _, target := range targets {
		f.Cases = append(f.Cases, f.BlockOf(target))
	}
	for i, block := range f.Blocks {
		if !reached[i] && !f.onlyPadding(block) {
			f.Cases = append(f.Cases, i)
		}
	}
	slices.Sort(f.Cases)
	f.Cases = slices.Compact(f.Cases)
}

func (f *Function) onlyPadding(block Block) bool {
	return !slices.ContainsFunc(f.Instructions[block.First:block.End], func(in Instruction) bool { return in.Kind != Padding })
}
