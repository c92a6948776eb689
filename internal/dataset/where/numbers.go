package where

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"slices"

	"github.com/expr-lang/expr/ast"

	"github.com/shardctl/shardctl/internal/dataset/columns"
)

// operation has a slow form for large numbers such as ids, whose last digits a float64 would lose.
type operation struct {
	fast func(a, b float64) float64
	slow func(result, a, b *big.Rat) *big.Rat
}

var operations = map[string]*operation{
	"+":   {func(a, b float64) float64 { return a + b }, (*big.Rat).Add},
	"-":   {func(a, b float64) float64 { return a - b }, (*big.Rat).Sub},
	"*":   {func(a, b float64) float64 { return a * b }, (*big.Rat).Mul},
	"/":   {func(a, b float64) float64 { return a / b }, (*big.Rat).Quo},
	"%":   {math.Mod, remainder},
	"min": {math.Min, func(_, a, b *big.Rat) *big.Rat { return slices.MinFunc([]*big.Rat{a, b}, (*big.Rat).Cmp) }},
	"max": {math.Max, func(_, a, b *big.Rat) *big.Rat { return slices.MaxFunc([]*big.Rat{a, b}, (*big.Rat).Cmp) }},
}

// absolute is that of its second number.
var absolute = &operation{func(_, b float64) float64 { return math.Abs(b) }, func(result, _, b *big.Rat) *big.Rat { return result.Abs(b) }}

// remainder has the sign of a, like math.Mod.
func remainder(result, a, b *big.Rat) *big.Rat {
	result.Quo(a, b)
	result.SetInt(new(big.Int).Quo(result.Num(), result.Denom()))
	return result.Sub(a, result.Mul(result, b))
}

func (o *operation) apply(a, b columns.Exact) columns.Exact {
	rounded := o.fast(a.Float, b.Float)
	if (a.IsLarge() || b.IsLarge()) && !math.IsNaN(rounded) && !math.IsInf(rounded, 0) { // so nothing is divided by 0
		if x, y := a.Rat(), b.Rat(); x != nil && y != nil {
			return columns.ExactOf(o.slow(new(big.Rat), x, y))
		}
	}
	return columns.Exact{Float: rounded}
}

// number reads a flag as 0 or 1.
func (f *Filter) number(node ast.Node, kind columns.Kind) (numberOf, error) {
	constant := func(value columns.Exact) (numberOf, error) {
		return func([]*columns.Column, int) columns.Exact { return value }, nil
	}
	if name, isName := nameOf(node); isName {
		slot := f.comparedSlot(columns.ID{Name: name, Kind: kind})
		return func(c []*columns.Column, i int) columns.Exact { return c[slot].Number(i) }, nil
	}
	if flag, isFlag := node.(*ast.BoolNode); isFlag && kind == columns.Flag {
		return constant(columns.Exact{Float: map[bool]float64{true: 1}[flag.Value]})
	}
	if kind == columns.Flag {
		return nil, fmt.Errorf("%s is not a flag", node)
	}
	switch node := node.(type) {
	case *ast.IntegerNode:
		return constant(columns.Whole(int64(node.Value)))
	case *ast.FloatNode:
		return constant(columns.Exact{Float: node.Value})
	case *ast.UnaryNode:
		if node.Operator == "-" {
			return f.calculate(operations["-"], &ast.IntegerNode{}, node.Node)
		}
	case *ast.BinaryNode:
		if known := operations[node.Operator]; known != nil {
			return f.calculate(known, node.Left, node.Right)
		}
	case *ast.BuiltinNode:
		if known := operations[node.Name]; known != nil && len(node.Arguments) == 2 {
			return f.calculate(known, node.Arguments[0], node.Arguments[1])
		}
		if node.Name == "abs" && len(node.Arguments) == 1 {
			return f.calculate(absolute, &ast.IntegerNode{}, node.Arguments[0])
		}
	}
	return nil, fmt.Errorf("%s is not a number", node)
}

func (f *Filter) calculate(o *operation, leftNode, rightNode ast.Node) (numberOf, error) {
	left, leftErr := f.number(leftNode, columns.Number)
	right, rightErr := f.number(rightNode, columns.Number)
	return func(c []*columns.Column, i int) columns.Exact { return o.apply(left(c, i), right(c, i)) }, cmp.Or(leftErr, rightErr)
}
