apiVersion: v2
name: upgrade-hook
description: An operator, and the hook that updates its CRDs before an upgrade.
version: 0.1.0
