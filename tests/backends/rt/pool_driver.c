/* Linked with --wrap for pthread_create and mmap, so that it can count them and make them fail, and for fopen, so that
   the system's files can be a test's own. */
#include "../../support/checks.h"
#include "kernels.h"

#include <dirent.h>
#include <errno.h>
#include <fenv.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>

static atomic_int threads_made, mappings_made, refuse_threads, refuse_memory, stop;

int __real_pthread_create(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
    if (refuse_threads) return EAGAIN;
    threads_made++;
    return __real_pthread_create(thread, attributes, start, argument);
}

void *__real_mmap(void *, size_t, int, int, int, off_t);
void *__wrap_mmap(void *address, size_t size, int rights, int flags, int file, off_t offset) {
    if (refuse_memory) return MAP_FAILED;
    mappings_made++;
    return __real_mmap(address, size, rights, flags, file, offset);
}

FILE *__real_fopen(const char *, const char *);
FILE *__wrap_fopen(const char *path, const char *mode) {
    static char moved[8192];
    snprintf(moved, sizeof moved, "%s%s", getenv("ROOT") ? getenv("ROOT") : "/nonexistent", path);
    return __real_fopen(moved, mode);
}

static int count_threads(void) {
    int count = -2;
    usleep(20000);  /* a thread that has been joined is still listed for a moment */
    DIR *tasks = opendir("/proc/self/task");
    while (readdir(tasks)) count++;
    closedir(tasks);
    return count;
}

static void check_visits(int gx, int gy, int gz) {
    int total = gx * gy * gz, *counts = calloc(total + 1, sizeof(int));
    CHECK(visit_grid(counts, gx, gy, gz) == 0);
    for (int i = 0; i <= total; i++) CHECK(counts[i] == (i < total));
    free(counts);
}

static void check_totals(int rows, int seed) {
    int *x = malloc(rows * 1024 * sizeof(int)), *out = malloc(rows * 1024 * sizeof(int));
    for (int i = 0; i < rows * 1024; i++) x[i] = seed + i / 1024;
    CHECK(running_total(x, out, rows * 1024) == 0);
    for (int i = 0; i < rows * 1024; i++) CHECK(out[i] == (i % 1024 - 1023) * x[i]);
    free(x);
    free(out);
}

static void meet(int programs) {
    int arrived = 0;
    CHECK(rendezvous(&arrived, programs) == 0 && arrived == programs);
}

static void each_program_once(void) {
    int grids[][3] = {{1, 1, 1}, {2, 1, 1}, {1, 9, 1}, {1, 1, 9}, {7, 5, 3}, {1, 300, 300}, {97, 101, 13}, {500000, 1, 1}};
    for (int i = 0; i < 8; i++) check_visits(grids[i][0], grids[i][1], grids[i][2]);
    check_visits(100003, 1, 1);  /* now known to be worth slices, which this does not fill evenly */
    for (int i = 1; i < 60; i++) check_totals(i, i);
}

static void count_workers(void) {
    check_visits(1, 1, 1);
    CHECK(threads_made == 0);
    for (int i = 0; i < 3; i++) check_visits(1000000, 1, 1);
    usleep(50000);  /* a worker may still be starting the others */
    printf("%d\n", threads_made);
}

static void count_workers_on_one_core(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    count_workers();
}

static void programs_that_wait(void) {
    static int counts[5000];
    for (int i = 0; i < 20; i++) {
        meet(2 + i % 3);
        usleep(i * 150);  /* so that workers are found spinning and asleep */
    }
    CHECK(neighbours(counts, 2000, 5000) == 0);
}

static void check_chain(int programs) {
    int *counts = calloc(programs, sizeof(int));
    CHECK(chain(counts, programs) == 0);
    for (int i = 0; i < programs; i++) CHECK(counts[i] == programs - i);
    free(counts);
}

static void *meet_often(void *unused) {
    for (int i = 0; i < 10; i++) meet(9);
    return unused;
}

static void a_grid_that_a_gpu_holds(void) {
    pthread_t other;
    int counts[2] = {0};
    meet(128);
    check_chain(128);
    CHECK(rendezvous_while_storing(counts, 3) == 0 && counts[0] == 3);
    CHECK(pthread_create(&other, NULL, meet_often, NULL) == 0);
    meet_often(NULL);
    CHECK(pthread_join(other, NULL) == 0);
    CHECK(count_threads() <= kathpy_get_num_threads());
}

static void a_contended_lock_starts_no_threads(void) {
    int counts[2] = {0};
    CHECK(take_turns(counts, 20000) == 0 && counts[1] == 20000 && threads_made < kathpy_get_num_threads());
}

static int last_code;
static char last_message[1024];
static pthread_t told_on;

static void keep_failure(void *context, int code, const char *message) {
    CHECK(context == &last_code);
    last_code = code;
    told_on = pthread_self();
    strcpy(last_message, message);
}

static void a_grid_too_large_to_meet(void) {
    int arrived = 0;
    kathpy_set_error_handler(keep_failure, &last_code);
    CHECK(rendezvous(&arrived, 2000) == KATHPY_DEADLOCK && strstr(last_message, "at most 128"));
    meet(3);
}

static void failures_reach_the_handler(void) {
    int counts[2] = {0};
    kathpy_set_error_handler(keep_failure, &last_code);
    refuse_memory = 1;
    CHECK(visit_grid(counts, 2, 1, 1) == KATHPY_OUT_OF_MEMORY && strstr(last_message, "visit: cannot map"));
    refuse_memory = 0;
    CHECK(visit_grid(counts, -1, 1, 1) == KATHPY_BAD_ARGUMENT && last_code == KATHPY_BAD_ARGUMENT);
    /* The others wait for the program that fails, and must be let go. */
    CHECK(fails_in(counts, 2, 3) == KATHPY_ASSERTION && last_code == KATHPY_ASSERTION);
    CHECK(strstr(last_message, "`100% wrong` failed in program (2, 0, 0)") && pthread_equal(told_on, pthread_self()));
}

static void check_rounding(void) {
    enum { PROGRAMS = 8 };
    int modes[] = {FE_UPWARD, FE_TONEAREST, FE_UPWARD};
    for (int i = 0; i < 3; i++) {
        int counts[1 + PROGRAMS] = {0};
        fesetround(modes[i]);
        CHECK(round_together(counts, (1 << 24) + 1, PROGRAMS) == 0);
        fesetround(FE_TONEAREST);
        for (int j = 1; j <= PROGRAMS; j++) CHECK(counts[j] == (1 << 24) + 2 * (modes[i] == FE_UPWARD));
    }
}

static void choose_the_number_of_threads(void) {
    int numbers[] = {3, 6, 2, 1, 0};
    for (int i = 0; i < 5; i++) {
        kathpy_set_num_threads(numbers[i]);
        CHECK(kathpy_get_num_threads() == (numbers[i] ? numbers[i] : 4));
        for (int j = 0; j < 2; j++) check_visits(300000, 1, 1);
        CHECK(count_threads() == (numbers[i] == 1 ? 2 : kathpy_get_num_threads()));
    }
}

static void shut_down_and_go_on(void) {
    kathpy_shutdown();
    for (int i = 0; i < 30; i++) {
        check_visits(100000, 1, 1);
        kathpy_shutdown();  /* perhaps while one worker is starting another */
    }
    CHECK(threads_made >= 30 && count_threads() == 1);
}

static int times_lent;

static void lend_one_thread(void *context, int count, kathpy_task task, void *argument) {
    CHECK(context == &times_lent && count > 1 && count <= 4);
    times_lent++;
    for (int i = count; i--;) task(argument, i);
}

struct errand { pthread_t thread; kathpy_task task; void *argument; int index; };

static void *run_errand(void *address) {
    struct errand *errand = address;
    errand->task(errand->argument, errand->index);
    CHECK(fegetround() == FE_DOWNWARD);
    return NULL;
}

static void lend_new_threads(void *context, int count, kathpy_task task, void *argument) {
    struct errand errands[4];
    int mode = fegetround();
    (void)context;
    fesetround(FE_DOWNWARD);  /* which they inherit */
    for (int i = 0; i < count; i++) {
        errands[i] = (struct errand){.task = task, .argument = argument, .index = i};
        CHECK(__real_pthread_create(&errands[i].thread, NULL, run_errand, &errands[i]) == 0);
    }
    for (int i = 0; i < count; i++) pthread_join(errands[i].thread, NULL);
    fesetround(mode);
}

static void the_application_lends_threads(void) {
    kathpy_set_thread_pool(lend_one_thread, &times_lent);
    each_program_once();
    CHECK(times_lent > 0);
    for (int i = 0; i < 200; i++) check_visits(1001 + 100 * i, 1, 1);  /* some are brief enough to be static */
    kathpy_set_thread_pool(lend_new_threads, NULL);
    each_program_once();
    CHECK(threads_made == 0);
    check_rounding();
    kathpy_set_thread_pool(lend_one_thread, &times_lent);
    check_chain(20);
    meet(20);
    kathpy_set_thread_pool(NULL, NULL);
    check_visits(300000, 1, 1);
    CHECK(count_threads() == 4);
}

static void print_number_of_threads(void) {
    printf("%d\n", kathpy_get_num_threads());
}

/* The pool has learnt that this kernel is quick, and its caller is then stuck in program 0. */
static void two_long_programs(void) {
    for (int pause = 0; pause <= 20000; pause += 20000) {
        int quick[4] = {0}, counts[4] = {0};
        for (int i = 0; i < 100; i++) CHECK(patient(quick, 0, 2) == 0);
        usleep(pause);
        CHECK(patient(counts, 2000000, 2) == 0 && counts[2] == 1 && counts[3] == 1);
    }
}

static void idle_workers_sleep(void) {
    meet(4);
    usleep(100000);
    clock_t before = clock();
    usleep(100000);
    CHECK(clock() - before < CLOCKS_PER_SEC / 200);
}

static void *launch_often(void *seed) {
    for (int i = 0; i < 30 || (!seed && !stop); i++) check_totals(1 + i % 40, (int)(long)seed);
    return NULL;
}

static void many_callers(void) {
    pthread_t callers[24];
    for (long i = 0; i < 24; i++) CHECK(pthread_create(&callers[i], NULL, launch_often, (void *)(i + 1)) == 0);
    for (int i = 0; i < 24; i++) pthread_join(callers[i], NULL);
}

static void *launch_and_be_refused(void *unused) {
    check_totals(64, 3);
    meet(2);
    CHECK(running_total(NULL, NULL, 5) != 0);
    return unused;
}

static void small_stack(void) {
    pthread_attr_t attributes;
    pthread_t caller;
    CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN) == 0);
    CHECK(pthread_create(&caller, &attributes, launch_and_be_refused, NULL) == 0 && pthread_join(caller, NULL) == 0);
}

/* Another thread owns the pool for most of the time, and the child must get workers of its own. */
static void forks(void) {
    pthread_t caller;
    CHECK(pthread_create(&caller, NULL, launch_often, NULL) == 0);
    for (int i = 0; i < 10; i++) {
        usleep(1000);
        int status, child = fork();
        if (child == 0) {
            alarm(60);
            meet(2);
            check_totals(20, i);
            _exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    stop = 1;
    pthread_join(caller, NULL);
}

static void no_threads(void) {
    refuse_threads = 1;
    check_visits(300000, 1, 1);
    refuse_threads = 0;
    meet(3);
}

static void no_memory(void) {
    int counts[2] = {0};
    refuse_memory = 1;
    CHECK(visit_grid(counts, 2, 1, 1) != 0 && counts[0] == 0);
    refuse_memory = 0;
    check_visits(1, 1, 1);
    refuse_memory = 1;  /* the caller has its scratch by now, and the workers never get any */
    check_visits(300000, 1, 1);
    refuse_memory = 0;
    meet(3);
}

static void no_leaks(void) {
    int counts[3] = {0};
    for (int i = 0; i < 200000; i++) CHECK(visit_grid(counts, 3, 1, 1) == 0);
    CHECK(counts[2] == 200000 && threads_made <= 3 && mappings_made <= 4);
}

static void signals_reach_the_program(void) {
    sigset_t set;
    int received;
    meet(4);
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGUSR1);  /* which would end the process if a worker took it */
    usleep(10000);
    CHECK(sigwait(&set, &received) == 0);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    CASE(each_program_once) CASE(count_workers) CASE(count_workers_on_one_core) CASE(programs_that_wait)
    CASE(two_long_programs) CASE(idle_workers_sleep) CASE(many_callers) CASE(small_stack) CASE(forks)
    CASE(no_threads) CASE(no_memory) CASE(no_leaks) CASE(signals_reach_the_program)
    CASE(a_grid_that_a_gpu_holds) CASE(a_contended_lock_starts_no_threads) CASE(a_grid_too_large_to_meet)
    CASE(failures_reach_the_handler) CASE(check_rounding) CASE(choose_the_number_of_threads) CASE(shut_down_and_go_on)
    CASE(the_application_lends_threads) CASE(print_number_of_threads)
    return 2;
}
