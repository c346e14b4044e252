# What makes the Secret that the hook `use` and the DaemonSet need: nothing, release, certificate,
# early-certificate, early-hook or late-hook.
secretFrom: nothing
ownsNamespace: false
suspend: false
