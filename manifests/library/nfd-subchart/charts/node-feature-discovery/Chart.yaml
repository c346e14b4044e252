apiVersion: v2
name: node-feature-discovery
description: NFD's worker alone.
version: 0.1.0
