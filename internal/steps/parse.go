package steps

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// maxSteps bounds a list, and so how deeply its groups can nest.
const maxSteps = 1000

// Parse reads a list such as "random-resized-crop=224,flip".
func Parse(text string) (*List, error) {
	items := strings.Split(text, ",")
	if len(items) > maxSteps {
		return nil, fmt.Errorf("there are %d image steps, and the limit is %d", len(items), maxSteps)
	}
	list := &List{Settings: Settings{Channels: 3, Background: white}}
	for len(items) > 0 {
		s, err := parseNext(&items)
		if err == nil {
			err = list.add(s)
		}
		if err != nil {
			return nil, err
		}
	}
	return list, list.check()
}

func (l *List) add(s step) error {
	hasErased := l.MaxErasures() > 0
	switch {
	case s.name == "normalize" && hasErased:
		return errors.New("image step erase must come after normalize, since it writes the finished values")
	case s.name == "erase" || (s.set != nil && s.name != "normalize"):
	case l.Normalizes:
		return fmt.Errorf("image step %q follows normalize, which must be last but for erase", s.text)
	case hasErased:
		return fmt.Errorf("image step %q follows erase, which must be last", s.text)
	}
	if s.set != nil {
		s.set(&s, &l.Settings)
	} else {
		l.steps = append(l.steps, s)
	}
	return nil
}

// check refuses steps that are each valid, but not together.
func (l *List) check() error {
	if l.IgnoresAlpha && l.Background != white {
		return errors.New("image step background has no effect with ignore-alpha; keep one of them")
	}
	hasThreeValues := func(s step) bool { return len(s.values) > 1 }
	if l.Channels == 1 && (max(len(l.Mean), len(l.Std)) > 1 || slices.ContainsFunc(l.steps, hasThreeValues)) {
		return errors.New("with the image step grey there is one channel, so normalize and erase take one number and not three")
	}
	if l.Patches.Side > 0 && (l.PadMultiple > 0 || l.MaxErasures() > 0) {
		return errors.New("image step patches leaves no picture to pad or erase")
	}
	_, _, err := l.fixedShape()
	return errors.Join(err, l.checkBucket())
}

// parseNext takes a step off items, with the steps that it governs.
func parseNext(items *[]string) (step, error) {
	s, err := parseStep(strings.TrimSpace((*items)[0]))
	*items = (*items)[1:]
	if err != nil || (s.name != "random-apply" && s.name != "random-choice") {
		return s, err
	}
	group := s.text
	for range int(s.strength.low) {
		if len(*items) == 0 {
			return s, fmt.Errorf("image step %q needs that many steps after it, and has %d", group, len(s.members))
		}
		member, err := parseNext(items)
		if err != nil {
			return s, err
		}
		if member.set != nil || member.resultShape != nil || member.name == "erase" {
			return s, fmt.Errorf("image step %q takes in %q, but can govern only steps that change pixels and keep the shape", group, member.text)
		}
		s.members, s.text = append(s.members, member), s.text+","+member.text
	}
	return s, nil
}

// parseStep reads name[=value][:option=value]…
func parseStep(item string) (step, error) {
	parts := strings.Split(item, ":")
	name, value, hasValue := strings.Cut(parts[0], "=")
	if parts[0] == padToLargest {
		name, value, hasValue = padToLargest, "", false
	}
	at := slices.IndexFunc(table, func(d definition) bool { return d.name == name })
	if at < 0 {
		return step{}, unknownStep(item, name)
	}
	s := step{definition: &table[at], text: name, word: value, chance: 1}
	if s.value.parse == nil && hasValue {
		if _, err := shares.number(value); err == nil && s.set == nil {
			name += ":p=" + value
		}
		return s, fmt.Errorf("image step %q takes no value (did you mean %s?)", item, name)
	}
	if s.value.parse != nil {
		if err := s.value.parse(&s, value); err != nil {
			return s, fmt.Errorf("image step %q %w, as in %s=%s", item, err, name, s.value.preset)
		}
		if whole, err := strconv.Atoi(value); err == nil {
			value = strconv.Itoa(whole)
		}
		s.text += "=" + value
	}
	if err := s.parseOptions(parts[1:]); err != nil {
		return s, fmt.Errorf("image step %q: %w", item, err)
	}
	return s, nil
}

// otherNames are what other libraries call a step, where spelling alone would not lead to it.
var otherNames = map[string]string{
	"hflip": "flip", "horizontal-flip": "flip", "random-horizontal-flip": "flip", "vflip": "vertical-flip", "grayscale": "grey",
	"gaussian-blur": "blur", "random-erasing": "erase", "cutout": "erase", "to-tensor": "normalize", "rrc": "random-resized-crop",
}

func unknownStep(item, name string) error {
	var names, optionNames []string
	for i := range table {
		names, optionNames = append(names, table[i].name), append(optionNames, namesOf(table[i].allOptions())...)
	}
	hint, isKnown := otherNames[strings.ReplaceAll(strings.ToLower(name), "_", "-")]
	switch {
	case name == "":
		return fmt.Errorf("unknown image step %q (is there a comma too many?)", item)
	case slices.Contains(optionNames, name):
		return fmt.Errorf("unknown image step %q (an option follows its step after a colon, as in :%s)", item, item)
	case !isKnown:
		hint = nearest(name, names)
	}
	return fmt.Errorf("unknown image step %q (did you mean %s? The steps are %s)", item, hint, strings.Join(names, ", "))
}

func namesOf(options []argument) (names []string) {
	for _, option := range options {
		names = append(names, option.name)
	}
	return names
}

func (d *definition) allOptions() []argument {
	if d.set != nil || d.resultShape != nil || slices.Contains(namesOf(d.options), "p") {
		return d.options
	}
	return append(slices.Clip(d.options), chance("1"))
}

// parseOptions goes by the order of the table, so that one option's check can rely on an earlier one.
func (s *step) parseOptions(parts []string) error {
	options, given := s.allOptions(), map[string]string{}
	names := namesOf(options)
	for _, part := range parts {
		name, value, _ := strings.Cut(part, "=")
		switch _, isRepeated := given[name]; {
		case isRepeated:
			return fmt.Errorf("the option %s is given twice", name)
		case slices.Contains(names, name):
			given[name] = value
		case name == "p" && s.resultShape != nil:
			return errors.New("it changes the picture's shape, so it cannot take the option p")
		case len(names) == 0:
			return fmt.Errorf("it takes no options, and has %q", part)
		default:
			return fmt.Errorf("unknown option %q (did you mean %s? Its options are %s)", name, nearest(name, names), strings.Join(names, ", "))
		}
	}
	for _, option := range options {
		text, isGiven := given[option.name]
		if !isGiven {
			text = option.preset
		}
		if !isGiven && text == "" {
			continue
		}
		if err := option.parse(s, text); err != nil {
			return fmt.Errorf("the option %s %w", option.name, err)
		}
		if text != option.preset {
			s.text += ":" + option.name + "=" + text
		}
	}
	return nil
}
