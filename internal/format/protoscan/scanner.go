package protoscan

import "google.golang.org/protobuf/encoding/protowire"

// Scanner steps through the fields of a message, for readers that are too hot for a call of [Each] on every part.
type Scanner struct {
	// Field is the one that Next has read. Of Varint and Bytes, only that of its type is set.
	Field
	message []byte
	at      int
}

// Reset starts on a message.
func (s *Scanner) Reset(message []byte) { s.message, s.at = message, 0 }

// Offset returns where the next field starts.
func (s *Scanner) Offset() int { return s.at }

// Done reports whether the message has been read to its end.
func (s *Scanner) Done() bool { return s.at == len(s.message) }

// Next reads a field. It returns false at the end, and before a field that is damaged or cut.
func (s *Scanner) Next() bool {
	message, at := s.message, s.at
	if at+1 >= len(message) {
		return false
	}
	// Nearly all fields have a tag of one byte, and then a number or a length.
	tag, value, end := message[at], uint64(message[at+1]), at+2
	if tag >= 0x80 || tag < 1<<3 || tag&7&^byte(protowire.BytesType) != 0 {
		return s.nextOfAnyKind()
	}
	if value >= 0x80 {
		if end < len(message) && message[end] < 0x80 {
			value, end = value&0x7f|uint64(message[end])<<7, end+1
		} else {
			var size int
			if value, size = protowire.ConsumeVarint(message[at+1:]); size < 0 {
				return false
			}
			end = at + 1 + size
		}
	}
	s.Number, s.Type = protowire.Number(tag>>3), protowire.Type(tag&7)
	if s.Type == protowire.VarintType {
		s.Varint, s.at = value, end
		return true
	}
	if value > uint64(len(message)-end) {
		return false
	}
	s.at = end + int(value)
	s.Bytes = message[end:s.at]
	return true
}

func (s *Scanner) nextOfAnyKind() bool {
	rest := s.message[s.at:]
	number, wireType, size := protowire.ConsumeField(rest)
	if size < 0 {
		return false
	}
	_, _, tagSize := protowire.ConsumeTag(rest)
	s.Number, s.Type, s.at = number, wireType, s.at+size
	switch value := rest[tagSize:size]; wireType {
	case protowire.VarintType:
		s.Varint, _ = protowire.ConsumeVarint(value)
	case protowire.BytesType:
		s.Bytes, _ = protowire.ConsumeBytes(value)
	}
	return true
}
