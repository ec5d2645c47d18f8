package archive

import (
	"context"
	"strings"
)

// RowsByService counts the rows of each service.
func (f *File) RowsByService(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	return counts, f.Scan(ctx, &Request{Table: Samples}, func(group *Group) error {
		services, err := group.whole("service")
		if err != nil {
			return err
		}
		texts := services.Leaves[0].Dictionary
		byCode := make([]int, texts.Len())
		for _, code := range services.Leaves[0].Int32s {
			byCode[code]++
		}
		for code, count := range byCode {
			counts[strings.Clone(texts.Text(int32(code)))] += count
		}
		return nil
	})
}

// ScanServices visits the rows of the services from first to last, inclusive.
func (f *File) ScanServices(ctx context.Context, first, last string, visit func(*Group) error) error {
	return f.Scan(ctx, &Request{Table: Samples}, func(group *Group) error {
		if least, greatest, known := group.textBounds("service"); known && (greatest < first || least > last) {
			return nil
		}
		services, err := group.whole("service")
		if err != nil {
			return err
		}
		if group.keep(func(row int) bool { return services.Text(row) >= first && services.Text(row) <= last }); group.Len() == 0 {
			return nil
		}
		return visit(group)
	})
}
