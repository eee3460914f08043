package rawjson

import "github.com/go-json-experiment/json/jsontext"

// copier writes chosen parts of what it reads, as they were written.
type copier struct {
	in  *jsontext.Decoder
	out []byte
}

// object copies the braces of the object that comes next. Given each name, member must deal with the
// value, and use the name before it reads on.
func (c *copier) object(member func(name jsontext.Value) error) error {
	c.out = append(c.out, '{')
	err := each(c.in, func() error {
		name, err := c.in.ReadValue()
		if err != nil {
			return err
		}
		return member(name)
	})
	c.out = append(c.out, '}')
	return err
}

func (c *copier) name(name jsontext.Value) {
	c.separate()
	c.out = append(append(c.out, name...), ':')
}

func (c *copier) separate() {
	if last := c.out[len(c.out)-1]; last != '{' && last != '[' {
		c.out = append(c.out, ',')
	}
}

func (c *copier) value() error {
	value, err := c.in.ReadValue()
	c.out = append(c.out, value...)
	return err
}

// skip is faster than SkipValue, which goes token by token.
func (c *copier) skip() error {
	_, err := c.in.ReadValue()
	return err
}
