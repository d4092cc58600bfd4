package filestore

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
)

// A file is a header, in big-endian order, and then a log, in which each saved.Record follows the last.
// The header is written last, so whatever lies past its Length is from a write that did not finish.
// The file is open only while it is used, since Windows cannot replace one that is open.
type file struct {
	path string
	header
}

type header struct {
	Magic    [12]byte
	Version  uint32
	Length   int64  // It is that of the log.
	Checksum uint32 // It is the log's CRC-32.
}

var (
	emptyHeader = header{Magic: [12]byte([]byte("tenantlimit\n")), Version: 2}
	headerLen   = int64(binary.Size(emptyHeader))
)

// check returns an error if something else has changed the file since it was last read or written.
// It looks at the header and the size. If thorough, it reads the whole log too.
func (f *file) check(thorough bool) error {
	r, err := os.Open(f.path)
	if err != nil {
		return err
	}
	defer r.Close()
	info, err := r.Stat()
	if err != nil {
		return err
	}
	changed := fmt.Errorf("%s was changed while the store had it open", f.path)
	if info.Size() < headerLen+f.Length {
		return changed
	}
	var found header
	if err := binary.Read(r, binary.BigEndian, &found); err != nil {
		return err
	}
	if found != f.header {
		return changed
	}
	if !thorough {
		return nil
	}
	sum := crc32.NewIEEE()
	if _, err := io.CopyN(sum, r, f.Length); err != nil {
		return err
	}
	if sum.Sum32() != f.Checksum {
		return changed
	}
	return nil
}

// read hands the log to restore, if the file is sound.
func (f *file) read(restore func(log []byte) error) error {
	data, err := os.ReadFile(f.path)
	if err != nil {
		return err
	}
	damaged := func(why string) error {
		return fmt.Errorf("%s is damaged: %s. Restore a backup, or move it away to start with no usage", f.path, why)
	}
	_, err = binary.Decode(data, binary.BigEndian, &f.header)
	switch {
	case err != nil || f.Magic != emptyHeader.Magic || f.Version == 0 || f.Length < 0:
		return damaged("it does not begin like a file of usage")
	case f.Version > emptyHeader.Version:
		return fmt.Errorf("%s has format %d, and this release reads up to %d: use a later release", f.path, f.Version, emptyHeader.Version)
	case f.Length > int64(len(data))-headerLen:
		return damaged("it has been cut short")
	case f.Checksum != crc32.ChecksumIEEE(data[headerLen:][:f.Length]):
		return damaged("its checksum is wrong")
	}
	if err := restore(data[headerLen:][:f.Length]); err != nil {
		return damaged(err.Error())
	}
	return nil
}

// append adds records to the log, and returns once they are on the disk.
func (f *file) append(records []byte) error {
	if err := f.writeAt(records, headerLen+f.Length); err != nil {
		_ = os.Truncate(f.path, headerLen+f.Length) // This only gives the room back.
		return err
	}
	f.Length += int64(len(records))
	f.Checksum = crc32.Update(f.Checksum, crc32.IEEETable, records)
	header, _ := binary.Append(nil, binary.BigEndian, f.header) // Its size is fixed, so this cannot fail.
	return f.writeAt(header, 0)
}

func (f *file) writeAt(data []byte, offset int64) error {
	w, err := os.OpenFile(f.path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = w.WriteAt(data, offset)
	return cmp.Or(err, w.Sync(), w.Close())
}

func (f *file) replaceWith(next *file) error {
	if err := os.Rename(next.path, f.path); err != nil {
		return err
	}
	f.header = next.header
	// This makes the new name last through a power cut. Not every system can do it.
	if dir, err := os.Open(filepath.Dir(f.path)); err == nil {
		_ = errors.Join(dir.Sync(), dir.Close())
	}
	return nil
}
