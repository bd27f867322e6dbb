package state

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
)

// Key names a record, topic or log as "family:digest". The family says what it
// is and in which format, such as "handle:v1". The digest covers parts, so that
// text from a client can neither forge another key nor show in the store.
func Key(family string, parts ...string) string {
	var framed []byte
	for _, part := range parts {
		framed = append(binary.AppendUvarint(framed, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(framed)
	return family + ":" + base64.RawURLEncoding.EncodeToString(sum[:24])
}
