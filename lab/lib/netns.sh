# shellcheck shell=bash
# The lab's network namespace.

# Only the network namespace changes. `ip netns exec` would also remount /sys, hiding the
# cgroups from a container runtime, and hide the namespaces that the command creates.
in_lab() { nsenter --net="$NETNS_FILE" "$@"; }

netns_exists() { [[ $(stat -f -c %T "$NETNS_FILE" 2>/dev/null) == nsfs ]]; }

# The namespace carries LAB_DIR as the alias of its loopback device, so that the lab never
# adopts or deletes one that merely has the same name.
owns_netns() {
    netns_exists && [[ $(in_lab ip link show lo) == *" alias $LAB_DIR" ]]
}

create_netns() {
    if owns_netns; then return; fi
    ! netns_exists || die "namespace $LAB_NETNS is not this lab's; set LAB_NETNS"
    ! any_running "${ALL_DAEMONS[@]}" || die "namespace $LAB_NETNS has been deleted; run 'lab down'"
    # A namespace that ended with its mount leaves an empty file.
    rm -f "$NETNS_FILE"
    ip netns add "$LAB_NETNS"
    in_lab ip link set lo up alias "$LAB_DIR"
}

delete_netns() { if owns_netns; then ip netns delete "$LAB_NETNS"; fi; }
