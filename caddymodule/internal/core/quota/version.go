package quota

import (
	"cmp"
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// Version numbers the fields, commands and rules that a log may use. The log has
// one active version. It starts as that of the first node, and rises with the first
// entry after every live node has announced that it can follow a higher one.
type Version uint16

// firstTagged is the first version whose nodes announce what they can follow.
const firstTagged Version = 2

func tooNew(version Version) error {
	return fmt.Errorf("the ledger is at version %d, and this node reads up to version %d: %w", version, Newest, ErrNewer)
}

// Version is the log's active version, or 0 before the first entry.
func (s *State) Version() Version { return s.version }

// Offered is the highest version that any live node can follow.
func (s *State) Offered() Version {
	offered := s.version
	for _, node := range s.incarnations {
		if !node.Lapsed {
			offered = max(offered, node.Reads)
		}
	}
	return offered
}

// noteOffer is called just before a node joins the live ones. If it is the first
// to offer its version, the time that idle nodes have to answer begins.
func (s *State) noteOffer(node *NodeState) {
	if node.Reads > s.Offered() {
		s.askedAt = s.leaseTime
	}
}

// mayBeAlive reports whether a node has a say in the active version. An idle node
// writes nothing and so looks dead. It gets one lease to answer a newer node's announcement.
func (s *State) mayBeAlive(node *NodeState) bool {
	return node.Reads >= s.version && (!node.Lapsed || s.leaseTime-s.askedAt <= Lease)
}

// versionFor returns the version under which the next entry is applied.
func (s *State) versionFor(entry Entry) Version {
	switch {
	case s.version == 0 && entry.Open != 0:
		return entry.reads()
	case s.version == 1 && entry.Open != 0:
		// A node of version 1 stops at the first tagged entry, so there is nobody to wait for.
		return min(entry.reads(), firstTagged)
	}
	return s.agreed()
}

// agreed is the highest version that every live node can follow. The next entry makes it active.
func (s *State) agreed() Version {
	agreed := s.Offered()
	for _, node := range s.incarnations {
		if s.mayBeAlive(node) {
			agreed = min(agreed, node.Reads)
		}
	}
	return agreed
}

// NodeVersion is what one node has announced.
type NodeVersion struct {
	Name  string
	Reads Version
}

// Behind lists the nodes that keep the active version below the given one.
func (s *State) Behind(version Version) []NodeVersion {
	var behind []NodeVersion
	for _, node := range s.incarnations {
		if node.Reads < version && s.mayBeAlive(node) {
			behind = append(behind, NodeVersion{Name: cmp.Or(node.Name, "unnamed"), Reads: node.Reads})
		}
	}
	return behind
}

// InactiveError refuses a command that needs a higher version than the active one.
type InactiveError struct {
	Needs  Version
	Active Version
	Behind []NodeVersion
}

func (e *InactiveError) Error() string {
	reasons := []string{"try again in a moment"}
	if len(e.Behind) > 0 {
		reasons = copyEach(e.Behind, func(node NodeVersion) string {
			return fmt.Sprintf("upgrade or stop node %s, which reads up to version %d", node.Name, node.Reads)
		})
	}
	return fmt.Sprintf("this needs version %d of the ledger, and version %d is active; %s", e.Needs, e.Active, strings.Join(reasons, "; "))
}

// Allows returns an [InactiveError] for a command that some node could not read.
// Such a command must not be appended to the log.
func (s *State) Allows(command Command) error {
	if s.version >= Newest {
		return nil
	}
	needs := max(commandKinds[commandNumbers[reflect.TypeOf(command)]].since, newestField(reflect.ValueOf(command)))
	if needs <= s.agreed() {
		return nil
	}
	return &InactiveError{Needs: needs, Active: s.version, Behind: s.Behind(needs)}
}

// newestField returns the highest version that a field in use names, with a tag such as since:"3".
func newestField(v reflect.Value) Version {
	var newest Version
	switch v.Kind() {
	case reflect.Pointer:
		return newestField(v.Elem())
	case reflect.Slice:
		for i := range v.Len() {
			newest = max(newest, newestField(v.Index(i)))
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if since, ok := field.Tag.Lookup("since"); ok && !value.IsZero() {
				newest = max(newest, Version(must(strconv.ParseUint(since, 10, 16))))
			}
			newest = max(newest, newestField(value))
		}
	default:
	}
	return newest
}
