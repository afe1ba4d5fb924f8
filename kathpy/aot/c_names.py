"""The names that a kernel cannot have in C: those of the language, and those of its library.

The library's are the functions and variables of ISO C and POSIX, and the usual extensions. They are listed here, and
not asked of this machine, so that every machine makes the same object.
"""

import re

# Keywords of C and C++, and names that compilers or the common standard headers define.
RESERVED = frozenset("""
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class
    co_await co_return co_yield compl complex concept const const_cast consteval constexpr constinit continue decltype
    default delete do double dynamic_cast else enum errno explicit export extern false float for friend goto if inline
    int linux long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public
    register reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast stderr
    stdin stdout struct switch template this thread_local throw true try typedef typeid typename typeof union unix
    unsigned using virtual void volatile wchar_t while xor xor_eq EOF I NAN NULL INFINITY _Atomic _Bool _Complex
    int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t size_t""".split())

# Each of these also has a form for each floating-point type, as in `tanhf`.
_MATH = frozenset("""
    acos acosh asin asinh atan atan2 atanh cabs cacos cacosh canonicalize carg casin casinh catan catanh cbrt ccos ccosh
    ceil cexp cimag clog clog10 conj copysign cos cosh cospi cpow cproj creal csin csinh csqrt ctan ctanh drem erf erfc
    exp exp10 exp2 expm1 fabs fdim finite floor fma fmax fmaximum fmaximum_mag fmaximum_mag_num fmaximum_num fmaxmag
    fmin fminimum fminimum_mag fminimum_mag_num fminimum_num fminmag fmod frexp fromfp fromfpx gamma getpayload hypot
    ilogb isinf isnan j0 j1 jn ldexp lgamma llogb llrint llround log log10 log1p log2 logb lrint lround modf nan
    nearbyint nextafter nextdown nexttoward nextup pow remainder remquo rint round roundeven scalb scalbln scalbn
    setpayload setpayloadsig significand sin sincos sinh sinpi sqrt tan tanh tanpi tgamma totalorder totalordermag trunc
    ufromfp ufromfpx y0 y1 yn
    """.split())
_OTHERS = frozenset("""
    _Exit _exit _fini _init _longjmp _setjmp _start abort abs accept accept4 access acct adjtime adjtimex alarm
    aligned_alloc alloca alphasort asctime assert atexit atof atoi atol atoll basename bcmp bcopy bind brk bsearch btowc
    bzero c8rtomb call_once calloc catclose catgets catopen cfmakeraw chdir chmod chown chroot clearenv clearerr clock
    clone close closedir closefrom closelog confstr connect copy_file_range creat ctermid ctime cuserid daemon daylight
    difftime dirfd dirname div dl_iterate_phdr dladdr dladdr1 dlclose dlerror dlinfo dlmopen dlopen dlsym dlvsym dup
    dup2 dup3 duplocale dysize eaccess ecvt environ err errno error errx euidaccess execveat exit explicit_bzero
    faccessat fadd fallocate fchdir fchmod fchmodat fchown fchownat fclose fcloseall fcntl fcvt fdatasync fdiv fdopen
    fdopendir feof ferror fexecve fflush ffma ffs ffsl ffsll fgetc fgetpos fgets fgetwc fgetws fileno flock flockfile
    fmemopen fmul fnmatch fopen fopencookie fork forkpty fpathconf fpclassify fputc fputs fputwc fputws fread free
    freeaddrinfo freeifaddrs freelocale freopen fseek fseeko fsetpos fsqrt fstat fstatat fstatfs fstatvfs fsub fsync
    ftell ftello ftime ftok ftruncate ftrylockfile ftw funlockfile futimens futimes futimesat fwide fwrite gcvt
    get_nprocs getauxval getc getchar getcpu getcwd getdate getdelim getdirentries getdtablesize getentropy getgrouplist
    getgroups gethostbyname2 getifaddrs getline getloadavg getlogin getopt_long getpagesize getpass getpgrp getpt getpw
    getrandom getrusage gets gettext gettimeofday getw getwc getwchar getwd glob globfree gmtime grantpt gsignal hcreate
    hdestroy herror hsearch hstrerror htonl htons imaxabs imaxdiv index initgroups initstate insque ioctl isalnum
    isalpha isascii isatty isblank iscntrl isctype isdigit isfdtype isfinite isgraph islower isnormal isprint ispunct
    isspace isupper isxdigit kill killpg labs lchmod lchown lcong48 ldiv lfind link linkat listen llabs lldiv localeconv
    localtime lockf login logout longjmp lsearch lseek lstat lutimes madvise main makecontext mallinfo mallinfo2 mallopt
    mblen mbtowc mcheck mcount memalign memccpy memchr memcmp memcpy memfd_create memfrob memmem memmove mempcpy memrchr
    memset mincore mkdir mkdirat mkdtemp mkfifo mkfifoat mknod mknodat mkostemp mkostemps mkstemp mkstemps mktemp mktime
    mlock mlock2 mlockall mmap mount mprobe mprotect mremap msgctl msgget msgrcv msgsnd msync mtrace munlock munlockall
    munmap muntrace nanosleep newlocale nftw nice nl_langinfo ntohl ntohs on_exit open open_memstream openat opendir
    openlog openpty optarg opterr optind optopt pathconf pause pclose perror personality pipe pipe2 poll popen ppoll
    prctl pread preadv preadv2 prlimit pselect psiginfo psignal ptrace ptsname putc putchar puts putw putwc putwchar
    pvalloc pwrite pwritev pwritev2 qsort quick_exit raise rand random rawmemchr read readahead readdir readlink
    readlinkat readv realloc reallocarray realpath reboot recv recvfrom recvmmsg recvmsg regcomp regerror regexec
    regfree remove remque rename renameat renameat2 revoke rewind rewinddir rindex rmdir rpmatch sbrk scandir scandirat
    secure_getenv seed48 seekdir select semctl semget semop semtimedop send sendfile sendmmsg sendmsg sendto setbuf
    setbuffer setgroups setjmp setlinebuf setlocale setlogin setlogmask setns setpgrp setstate settimeofday setvbuf
    shmat shmctl shmdt shmget shutdown sigaction sigaddset sigaltstack sigandset sigblock sigdelset sigemptyset
    sigfillset siggetmask sighold sigignore siginterrupt sigisemptyset sigismember siglongjmp signal signalfd signbit
    signgam sigorset sigpause sigpending sigprocmask sigqueue sigrelse sigreturn sigset sigsetmask sigstack sigsuspend
    sigtimedwait sigwait sigwaitinfo sleep sockatmark socket socketpair splice srand srandom ssignal stat statfs statvfs
    statx stderr stdin stdout stpcpy stpncpy strcasecmp strcasestr strcat strchr strchrnul strcmp strcoll strcpy strcspn
    strdup strerror strfmon strfry strftime strlcat strlcpy strlen strncasecmp strncat strncmp strncpy strndup strnlen
    strpbrk strptime strrchr strsep strsignal strspn strstr strverscmp strxfrm swab swapcontext swapoff swapon symlink
    symlinkat sync syncfs syscall sysconf sysinfo syslog system tcdrain tcflow tcflush tcsendbreak tdelete tdestroy tee
    telldir tempnam tfind tgkill time timegm timelocal times timezone tmpfile tmpnam toascii tolower toupper truncate
    tsearch ttyname twalk tzname tzset ualarm ulimit umask umount umount2 uname ungetc ungetwc unlink unlinkat unlockpt
    unsetenv unshare uselocale usleep utime utimensat utimes valloc verr verrx versionsort vfork vmsplice vsyslog vwarn
    vwarnx wait wait3 wait4 waitid waitpid warn warnx wcrtomb wctob wctomb wctrans wctype wcwidth wordexp wordfree write
    writev
    """.split())
_FAMILIES = (
    r"(pthread|posix|sched|epoll|inotify|argp|argz|envz|inet6?|mq|aio|lio|cnd|mtx|thrd|tss|sem|shm|clock)_\w+",
    r"(timer|timerfd|eventfd|malloc|obstack|gai|iconv|backtrace|arc4random|process_vm|timespec)(_\w+)?",
    r"(f|s)?(get|set|end|put)[a-z]*(ent|id|nam|env|name|addr|info|xattr|opt|limit|time|timer|context|priority)",
    r"(wcs|wcp|wmem|mbs|mbr|isw|tow|strto|strfrom)[a-z0-9]+",
    r"v?(f|s|sn|d|as|w|fw|sw)?(printf|scanf)",
    r"[dejlmns]rand48",
    r"fe(clear|get|set|hold|raise|test|update|enable|disable)[a-z]+",
    r"(cf|tc)(get|set)[a-z]+",
    r"exec[lv][ep]*",
)


def is_in_c_library(name: str) -> bool:
    stem = re.sub(r"(64)?(_r|_l|_unlocked)?$", "", name, count=1)
    if name in _OTHERS or stem in _OTHERS or any(re.fullmatch(family, stem) for family in _FAMILIES):
        return True
    return stem in _MATH or re.sub(r"(f|l|f(32|64|128)x?)(_r)?$", "", name, count=1) in _MATH
