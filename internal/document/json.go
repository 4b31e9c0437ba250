package document

import (
	"encoding/json"
	"regexp"
)

// jsonEscape matches one escape in a JSON string. A surrogate pair counts as one.
var jsonEscape = regexp.MustCompile(`\\(u[dD][89abAB]..\\u[dD][c-fC-F]..|.)`)

// jsonAsYAML replaces the two escapes of JSON that the library refuses, which are the slash
// and the surrogate pair, by their characters. It leaves any text but JSON as it is.
func jsonAsYAML(text []byte) []byte {
	if !json.Valid(text) {
		return text
	}
	return jsonEscape.ReplaceAllFunc(text, func(escape []byte) []byte {
		var character string
		refused := len(escape) > 2 || escape[1] == '/'
		if !refused || json.Unmarshal([]byte(`"`+string(escape)+`"`), &character) != nil {
			return escape
		}
		return []byte(character)
	})
}
