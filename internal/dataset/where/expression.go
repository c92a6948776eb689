// Package where selects samples by an expression over their columns, such as width >= 512 and json.similarity > 0.3.
package where

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"

	"github.com/shardctl/shardctl/internal/dataset/columns"
	"github.com/shardctl/shardctl/internal/sys/setting"
)

// Filter is a parsed expression. The library parses it, and it is then turned into closures over whole columns: the
// library's own machine would box every value, and has no notion of a value that is missing.
type Filter struct {
	text string
	// Columns are those that it uses.
	Columns []columns.ID
	holds   test

	compared      map[columns.ID]bool
	needsAllTexts map[columns.ID]bool // it is compared in a way that a text's length does not settle
	testsNil      map[string]bool     // by name. The filter then says itself what becomes of samples without a value
}

func newFilter(text string) *Filter {
	return &Filter{text: text, compared: map[columns.ID]bool{}, needsAllTexts: map[columns.ID]bool{}, testsNil: map[string]bool{}}
}

// These take the Filter's columns in order, and a sample's place. A missing number is NaN.
type (
	test     func([]*columns.Column, int) bool
	numberOf func([]*columns.Column, int) columns.Exact
	textOf   func([]*columns.Column, int) (text string, has bool)
)

// Parse returns nil for no expression.
func Parse(text string) (*Filter, error) {
	if text == "" {
		return nil, nil
	}
	f := newFilter(text)
	tree, err := parser.Parse(text)
	if err == nil {
		f.holds, err = f.test(tree.Node)
	}
	if err == nil && f.Columns == nil {
		err = errors.New("it names no column")
	}
	if err != nil {
		firstLine, _, _ := strings.Cut(err.Error(), "\n")
		return nil, setting.Errorf("{where} %.200q: %s (an example is 'width >= 512 and json.status == \"ok\"')", text, firstLine)
	}
	return f, nil
}

// Holds reports whether a sample passes. values are the Filter's Columns, each with an entry for that sample.
func (f *Filter) Holds(values []*columns.Column, place int) bool { return f.holds(values, place) }

// nameOf spells a.b and a["b c"] as a column's name. $env["a b"] is the library's way to write any name.
func nameOf(node ast.Node) (name string, isName bool) {
	switch node := node.(type) {
	case *ast.IdentifierNode:
		return node.Value, true
	case *ast.MemberNode:
		outer, isName := nameOf(node.Node)
		if inner, isText := node.Property.(*ast.StringNode); isName && isText {
			return strings.TrimPrefix(outer+"."+inner.Value, "$env."), true
		}
	}
	return "", false
}

// comparedSlot is the slot of a column that must exist.
func (f *Filter) comparedSlot(id columns.ID) int {
	f.compared[id] = true
	return f.slot(id)
}

func (f *Filter) slot(id columns.ID) int {
	if !slices.Contains(f.Columns, id) {
		f.Columns = append(f.Columns, id)
	}
	return slices.Index(f.Columns, id)
}

// kindOf tells what a comparison compares, from its constants.
func kindOf(sides ...ast.Node) columns.Kind {
	for _, side := range sides {
		switch side.(type) {
		case *ast.StringNode:
			return columns.Text
		case *ast.BoolNode:
			return columns.Flag
		}
	}
	return columns.Number
}

func (f *Filter) test(node ast.Node) (test, error) {
	if _, isName := nameOf(node); isName {
		return f.compare("==", node, &ast.BoolNode{Value: true})
	}
	switch node := node.(type) {
	case *ast.UnaryNode:
		if node.Operator != "not" && node.Operator != "!" {
			break
		}
		if inner, isBinary := node.Node.(*ast.BinaryNode); isBinary && (inner.Operator == "in" || textTests[inner.Operator] != nil) {
			return f.membership(inner, false) // a not in b, which like a != b fails without a value
		}
		inner, err := f.test(node.Node)
		return func(c []*columns.Column, i int) bool { return !inner(c, i) }, err
	case *ast.BinaryNode:
		switch node.Operator {
		case "and", "&&", "or", "||":
			left, leftErr := f.test(node.Left)
			right, rightErr := f.test(node.Right)
			if node.Operator == "and" || node.Operator == "&&" {
				return func(c []*columns.Column, i int) bool { return left(c, i) && right(c, i) }, cmp.Or(leftErr, rightErr)
			}
			return func(c []*columns.Column, i int) bool { return left(c, i) || right(c, i) }, cmp.Or(leftErr, rightErr)
		case "==", "!=", "<", "<=", ">", ">=":
			return f.compare(node.Operator, node.Left, node.Right)
		}
		if node.Operator == "in" || textTests[node.Operator] != nil {
			return f.membership(node, true)
		}
	}
	return nil, fmt.Errorf("%s is not a comparison", node)
}

// outcomes says whether a comparison holds if the left side is less than, equal to or greater than the right.
var outcomes = map[string][3]bool{
	"<": {true, false, false}, "<=": {true, true, false}, "==": {false, true, false},
	"!=": {true, false, true}, ">=": {false, true, true}, ">": {false, false, true},
}

func (f *Filter) compare(operator string, leftNode, rightNode ast.Node) (test, error) {
	if _, isNil := rightNode.(*ast.NilNode); isNil {
		return f.compareWithNil(operator, leftNode)
	}
	kind, outcome := kindOf(leftNode, rightNode), outcomes[operator]
	if kind == columns.Text {
		failsIfLong := operator == "==" && !isLongText(leftNode) && !isLongText(rightNode)
		left, leftErr := f.textValue(leftNode, failsIfLong)
		right, rightErr := f.textValue(rightNode, failsIfLong)
		return func(c []*columns.Column, i int) bool {
			a, hasA := left(c, i)
			b, hasB := right(c, i)
			return hasA && hasB && outcome[1+strings.Compare(a, b)]
		}, cmp.Or(leftErr, rightErr)
	}
	left, leftErr := f.number(leftNode, kind)
	right, rightErr := f.number(rightNode, kind)
	return func(c []*columns.Column, i int) bool {
		x, y := left(c, i), right(c, i)
		a, b := x.Float, y.Float
		if a == b {
			a, b = x.Rest, y.Rest
		}
		return (a < b && outcome[0]) || (a == b && outcome[1]) || (a > b && outcome[2])
	}, cmp.Or(leftErr, rightErr)
}

func (f *Filter) compareWithNil(operator string, node ast.Node) (test, error) {
	name, isName := nameOf(node)
	if !isName || (operator != "==" && operator != "!=") {
		return nil, errors.New("nil is compared as COLUMN == nil or COLUMN != nil")
	}
	f.testsNil[name] = true
	var slots []int
	for _, kind := range columns.Kinds {
		slots = append(slots, f.slot(columns.ID{Name: name, Kind: kind}))
	}
	return func(c []*columns.Column, i int) bool {
		return slices.ContainsFunc(slots, func(slot int) bool { return c[slot].Has(i) }) == (operator == "!=")
	}, nil
}

func isLongText(node ast.Node) bool {
	constant, isText := node.(*ast.StringNode)
	return isText && len(constant.Value) > columns.MaxTextBytes
}

// textTests make a test of a text from the constant on their right.
var textTests = map[string]func(constant string) (func(string) bool, error){
	"contains": withConstant(strings.Contains), "startsWith": withConstant(strings.HasPrefix), "endsWith": withConstant(strings.HasSuffix),
	"matches": func(pattern string) (func(string) bool, error) {
		compiled, err := regexp.Compile(pattern)
		return compiled.MatchString, err
	},
}

func withConstant(holds func(text, constant string) bool) func(string) (func(string) bool, error) {
	return func(constant string) (func(string) bool, error) {
		return func(text string) bool { return holds(text, constant) }, nil
	}
}

// membership tests "in" a list of constants, or one of textTests.
func (f *Filter) membership(node *ast.BinaryNode, wanted bool) (test, error) {
	var fits func(string) bool
	var err error
	failsIfLong := false
	constant, isText := node.Right.(*ast.StringNode)
	switch list, isList := node.Right.(*ast.ArrayNode); {
	case node.Operator != "in" && isText:
		fits, err = textTests[node.Operator](constant.Value)
	case node.Operator != "in" || !isList:
		return nil, fmt.Errorf("in takes a list such as [1, 2], and the other tests a text in quotes, not %s", node.Right)
	case kindOf(list.Nodes...) == columns.Text:
		members := map[string]bool{}
		for _, member := range list.Nodes {
			if constant, isText = member.(*ast.StringNode); !isText {
				return nil, fmt.Errorf("%s is not a text in quotes", member)
			}
			members[constant.Value] = true
		}
		fits, failsIfLong = func(text string) bool { return members[text] }, wanted && !slices.ContainsFunc(list.Nodes, isLongText)
	default:
		return f.amongNumbers(node.Left, list.Nodes, wanted)
	}
	left, leftErr := f.textValue(node.Left, failsIfLong)
	return func(c []*columns.Column, i int) bool {
		text, has := left(c, i)
		return has && fits(text) == wanted
	}, cmp.Or(err, leftErr)
}

func (f *Filter) amongNumbers(leftNode ast.Node, list []ast.Node, wanted bool) (test, error) {
	members, kind := map[columns.Exact]bool{}, kindOf(list...)
	for _, member := range list {
		alone := newFilter("")
		value, err := alone.number(member, kind)
		if err != nil || alone.Columns != nil {
			return nil, cmp.Or(err, fmt.Errorf("%s is not a constant (put a text in quotes)", member))
		}
		members[value(nil, 0)] = true
	}
	left, err := f.number(leftNode, kind)
	return func(c []*columns.Column, i int) bool {
		value := left(c, i)
		return !math.IsNaN(value.Float) && members[value] == wanted
	}, err
}

// textValue is told whether a text that is too long for a column would fail the comparison, as a missing one does.
func (f *Filter) textValue(node ast.Node, failsIfLong bool) (textOf, error) {
	if name, isName := nameOf(node); isName {
		id := columns.ID{Name: name, Kind: columns.Text}
		f.needsAllTexts[id] = f.needsAllTexts[id] || !failsIfLong
		slot := f.comparedSlot(id)
		return func(c []*columns.Column, i int) (string, bool) { return c[slot].Texts[i], c[slot].Has(i) }, nil
	}
	if constant, isText := node.(*ast.StringNode); isText {
		return func([]*columns.Column, int) (string, bool) { return constant.Value, true }, nil
	}
	return nil, fmt.Errorf("%s is not a text", node)
}
