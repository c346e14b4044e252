/* Holds a pod's namespaces until it is told to stop. */
#include <signal.h>

int main(void) {
    sigset_t stops;
    int received;
    signal(SIGCHLD, SIG_IGN);
    sigemptyset(&stops);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGINT);
    sigprocmask(SIG_BLOCK, &stops, 0);
    return sigwait(&stops, &received);
}
