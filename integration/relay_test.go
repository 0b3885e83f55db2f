package integration

import (
	"encoding/binary"
	"os"
	"strings"
)

// A relay is a pipe, shared by all workers, that carries each detached lock to
// whichever reads first. Messages have one size, so each read gets a whole one.
type relay struct{ in, out *os.File }

type baton struct {
	Name  int64
	Token [256]byte // padded with zeros
}

func (r relay) files() []*os.File { return []*os.File{r.in, r.out} }

func inheritedRelay() relay { return relay{os.NewFile(3, "relay"), os.NewFile(4, "relay")} }

func (r relay) pass(name int64, token string) error {
	b := baton{Name: name}
	copy(b.Token[:], token)
	return binary.Write(r.out, binary.LittleEndian, b)
}

func (r relay) receive() (name int64, token string, err error) {
	var b baton
	err = binary.Read(r.in, binary.LittleEndian, &b)
	return b.Name, strings.TrimRight(string(b.Token[:]), "\x00"), err
}
