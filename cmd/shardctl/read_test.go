package main

import (
	"bufio"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/urfave/cli/v2"

	"github.com/shardctl/shardctl/hint"
	"github.com/shardctl/shardctl/internal/sys/setting"
	"github.com/shardctl/shardctl/internal/testkit/check"
	"github.com/shardctl/shardctl/internal/testkit/fixture"
	"github.com/shardctl/shardctl/reader"
	"github.com/shardctl/shardctl/writer"
)

func TestEverySettingOfTheReaderHasAFlag(t *testing.T) {
	unset := map[string]bool{}
	for field := range reflect.TypeFor[reader.Options]().Fields() {
		unset[field.Name] = true
	}
	keys := fixture.Files{"keys": []byte("a")}.Write(t) + "/keys"
	for _, flag := range new(readLoop).flags() {
		for _, value := range []string{"1", "a=1", "skip", keys} {
			l := &readLoop{}
			app := cli.App{Flags: l.flags(), Action: func(*cli.Context) error { return nil }, OnUsageError: onUsageError}
			if app.Run([]string{"read", "--" + flag.Names()[0] + "=" + value}) != nil {
				continue
			}
			for field, set := range reflect.ValueOf(l.opts).Fields() {
				if !set.IsZero() {
					delete(unset, field.Name)
				}
			}
		}
	}
	check.Equal(t, slices.Sorted(maps.Keys(unset)), []string{"Collate", "Decoders", "External", "Logger", "Stages"}) // which take Go values
}

func TestReadSavesItsStateWhenItsTerminalOrPipeIsGone(t *testing.T) {
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP) // or under nohup the command would inherit that it is ignored
	defer signal.Reset(syscall.SIGHUP)
	source, _ := fixture.Random(1, 300, 10).Pack(t, "", writer.Options{})
	for _, hangsUp := range []bool{true, false} {
		state := filepath.Join(t.TempDir(), "state.json")
		cmd := exec.CommandContext(t.Context(), "shardctl", "read", source, "--batch", "1", "--keys", "--step-time", "50ms", "--state", state)
		pipe, err := cmd.StdoutPipe()
		check.NoError(t, err)
		check.NoError(t, cmd.Start())
		_, err = bufio.NewReader(pipe).ReadString('\n')
		check.NoError(t, err)
		if hangsUp {
			check.NoError(t, cmd.Process.Signal(syscall.SIGHUP))
		} else {
			check.NoError(t, pipe.Close())
		}
		_ = cmd.Wait()
		_, err = os.Stat(state)
		check.NoError(t, err)
		left := shardctl(t, "read", source, "--json", "--state", state)[0].Samples
		check.True(t, cmd.ProcessState.ExitCode() == 1 && left > 0 && left < 300, "it ended with %v, and left %d samples", cmd.ProcessState, left)
	}
}

func TestEverySettingThatAMessageNamesIsAFlagAndAField(t *testing.T) {
	hasField := func(options reflect.Type, path string) bool {
		for name := range strings.SplitSeq(path, ".") {
			field, has := options.FieldByName(name)
			if !has {
				return false
			}
			options = field.Type
		}
		return true
	}
	options := []reflect.Type{reflect.TypeFor[reader.Options](), reflect.TypeFor[writer.Options](), reflect.TypeFor[hint.Options]()}
	commands, count := newApp().Commands, 0
	check.NoError(t, filepath.WalkDir("../..", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.Contains(path, "testkit") {
			return err
		}
		source, err := os.ReadFile(path)
		for line := range strings.Lines(string(source)) {
			for _, text := range regexp.MustCompile(`"(?:[^"\\]|\\.)*"`).FindAllString(line, -1) {
				for _, found := range setting.InBraces.FindAllStringSubmatch(text, -1) {
					count++
					field := strings.Fields(strings.TrimPrefix(setting.InGo(found[1], found[2]), "Options."))[0]
					if !slices.ContainsFunc(commands, func(c *cli.Command) bool { return hasFlag(c, found[1]) }) ||
						!slices.ContainsFunc(options, func(each reflect.Type) bool { return hasField(each, field) }) {
						t.Errorf("%s: %s is no setting", path, found[0])
					}
					if regexp.MustCompile(`(fmt\.\w+|errors\.New)\(` + regexp.QuoteMeta(text)).MatchString(line) {
						t.Errorf("%s: %s is not spelled", path, found[0])
					}
				}
			}
		}
		return err
	}))
	check.True(t, count > 200, "only %d settings were found", count)
}
