package backup

import (
	"context"
	"fmt"

	"github.com/scanmeter/scanmeter/caddymodule/internal/account/directory"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/quota"
	"github.com/scanmeter/scanmeter/caddymodule/internal/core/words"
)

// takeDirectory copies the accounts, and then the keys. The keys must be read first, so their members wait in memory.
func (t *taking) takeDirectory(ctx context.Context) error {
	var keyMembers [][]byte
	err := t.readDirectory(ctx, func(accounts []*directory.Account, keys []*directory.Key) error {
		t.summary.Accounts += len(accounts)
		t.summary.Keys += len(keys)
		members, err := encodeRecords(keyRecords(keys))
		if err != nil {
			return err
		}
		keyMembers = append(keyMembers, members...)
		members, err = encodeRecords(accounts)
		if err != nil {
			return err
		}
		return t.w.addNumbered(accountsName, members...)
	})
	if err != nil {
		return err
	}
	return t.w.addNumbered(keysName, keyMembers...)
}

func keyRecords(keys []*directory.Key) []keyRecord {
	records := make([]keyRecord, len(keys))
	for i, key := range keys {
		records[i] = keyRecord{Hash: key.Hash, Key: *key}
	}
	return records
}

// readDirectory visits the records a page at a time. A partial backup gathers them
// all first, since it can tell what a damaged page held only from the others.
func (t *taking) readDirectory(ctx context.Context, visit func([]*directory.Account, []*directory.Key) error) error {
	if !t.partial {
		damaged, err := t.Directory.ReadAll(ctx, visit)
		if len(damaged) > 0 {
			return t.lacksPages(damaged)
		}
		return err
	}
	found, err := t.Directory.Salvage(ctx)
	if err != nil {
		return err
	}
	if len(found.Damaged) > 0 {
		if err := t.lacksPages(found.Damaged); err != nil {
			return err
		}
		t.summary.Lacks = append(t.summary.Lacks, found.Complete()...)
	}
	return visit(found.Accounts, found.Keys)
}

func (t *taking) lacksPages(damaged []quota.Page) error {
	return t.lacks(fmt.Sprintf("%s of the directory cannot be read (%s)", words.Count(len(damaged), "page"), words.Some(damaged)))
}
