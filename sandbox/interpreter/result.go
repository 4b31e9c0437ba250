package interpreter

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
)

// Result is something that the code has displayed, or the value of its last expression.
type Result struct {
	Text string
	// Table is the JSON of a data frame, or nil.
	Table json.RawMessage
	// Image is a picture of the MIME type ImageType, or nil.
	Image     []byte
	ImageType string
}

// formats has the representations of one result.
type formats struct {
	Text     string          `json:"text"`
	Markdown string          `json:"markdown"`
	LaTeX    string          `json:"latex"`
	HTML     string          `json:"html"`
	SVG      string          `json:"svg"`
	PNG      string          `json:"png"`
	JPEG     string          `json:"jpeg"`
	JSON     json.RawMessage `json:"json"`
	Data     json.RawMessage `json:"data"`
}

// readable returns the plain text, unless that is only a placeholder such as <IPython.core.display.HTML object>.
func (f formats) readable() string {
	if f.Text != "" && (!strings.HasPrefix(f.Text, "<") || !strings.HasSuffix(f.Text, ">")) {
		return f.Text
	}
	if given(f.JSON) {
		return string(f.JSON)
	}
	return cmp.Or(f.Markdown, f.LaTeX, f.HTML, f.SVG, f.Text)
}

func given(value json.RawMessage) bool { return len(value) > 0 && string(value) != "null" }

// ImageType returns the MIME type of a picture that models can look at, or "" for any other data.
func ImageType(data []byte) string {
	kind := http.DetectContentType(data)
	if slices.Contains([]string{"image/png", "image/jpeg", "image/gif", "image/webp"}, kind) {
		return kind
	}
	return ""
}

func (d *Decoder) addResult(f formats) {
	e := &d.execution
	r := Result{Text: d.shorten(f.readable(), maxText)}
	if len(f.Data) > maxText {
		e.Truncated = true
	} else if given(f.Data) {
		r.Table = f.Data
	}
	if encoded := cmp.Or(f.PNG, f.JPEG); encoded != "" {
		image, err := base64.StdEncoding.DecodeString(encoded)
		if kind := ImageType(image); err == nil && kind != "" && len(image) <= maxImages {
			r.Image = image
			r.ImageType = kind
		} else {
			e.Truncated = true
		}
	}
	e.Results = append(e.Results, r)
	for !fit(e.Results) {
		e.Results = slices.Delete(e.Results, 0, 1)
		e.Truncated = true
	}
}

func fit(results []Result) bool {
	text, images := 0, 0
	for _, r := range results {
		text += len(r.Text) + len(r.Table)
		images += len(r.Image)
	}
	return len(results) <= maxResults && text <= maxResultText && images <= maxImages
}
