/* Preloaded into each process of a build. It replaces a compiler process with the compiler wrapper, regardless of the
   path or launcher through which the compiler was called. */

#include <limits.h>
#include <regex.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* AddressSanitizer aborts unless its runtime is loaded first, which is impossible when this library is preloaded. */
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

__attribute__((constructor)) static void intercept_compiler(int argc, char **argv) {
  char *compiler_pattern = getenv("SASSDIFF_COMPILERS"), program[PATH_MAX] = "";
  regex_t regex;
  if (!compiler_pattern || readlink("/proc/self/exe", program, PATH_MAX - 1) < 0) return;
  if (regcomp(&regex, compiler_pattern, REG_EXTENDED | REG_NOSUB)) _exit(126);
  if (!regexec(&regex, program, 0, NULL, 0)) {
    char *command[argc + 6], *prefix[] = {getenv("SASSDIFF_PYTHON"), "-I", "-S", getenv("SASSDIFF_COMPILER_WRAPPER"), program};
    memcpy(command, prefix, sizeof prefix);
    memcpy(command + 5, argv, (argc + 1) * sizeof *argv);
    execv(command[0], command);
    _exit(127);
  }
  regfree(&regex);
}
