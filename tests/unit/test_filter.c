#include "test.h"

#include <pthread.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/fs.h"
#include "host/filter.h"

static bool refused(long result) {
    return result < 0 && errno == ENOSYS;
}

static void *nothing(void *unused) {
    return NULL;
}

/* The number of the first thing that went otherwise than it should, or zero. */
static int try_things(void) {
    struct error err;
    struct bytes program = {0};
    pthread_t thread;
    if (capabilities_drop(false, &err) < 0 ||
        filter_compile(&(struct filter_extras){"", {AF_UNIX}}, &program, &err) < 0 ||
        filter_enter(program, &err) < 0)
        return 1;
    const bool as_expected[] = {
        file_read_field("/proc/self/status", "CapPrm:") == 0,
        socket(AF_UNIX, SOCK_STREAM, 0) >= 0,
        pthread_create(&thread, NULL, nothing, NULL) == 0,
        refused(socket(AF_INET, SOCK_STREAM, 0)),
        refused(syscall(SYS_fork)),
        refused(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0)),
        refused(execl("/bin/false", "false", NULL)),
        refused(unshare(CLONE_NEWUSER)),
        refused(kill(getppid(), 0)),
    };
    for (size_t i = 0; i < COUNT(as_expected); i++)
        if (!as_expected[i])
            return (int)i + 2;
    return 0;
}

static void a_confined_process_makes_threads_and_its_own_kind_of_socket_only(void **unused) {
    pid_t pid = fork();
    if (pid == 0)
        (void)syscall(SYS_exit_group, try_things());
    int status = -1;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_confined_process_makes_threads_and_its_own_kind_of_socket_only)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
