package libshardctl

/*
#include <signal.h>
#include <stddef.h>

// Go turns the first three into panics, and preempts goroutines with the last.
static const int signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGURG};
enum { signal_count = sizeof signals / sizeof *signals };
static struct sigaction handlers[signal_count];

static void save_handlers(void) {
	for (int i = 0; i < signal_count; i++) sigaction(signals[i], NULL, &handlers[i]);
}

static int has_no_handler(int signal) {
	struct sigaction current;
	return sigaction(signal, NULL, &current) == 0 && current.sa_handler == SIG_DFL;
}

static void restore_handlers(void) {
	if (!has_no_handler(signals[0])) return;
	for (int i = 0; i < signal_count; i++) {
		if (has_no_handler(signals[i])) sigaction(signals[i], &handlers[i], NULL);
	}
}
*/
import "C"

func init() { C.save_handlers() }

// restoreSignalHandlers puts Go's handlers back where they were removed. Lightning removes them after each fit, when it
// resets every signal to the handler that Python knows of.
func restoreSignalHandlers() { C.restore_handlers() }
