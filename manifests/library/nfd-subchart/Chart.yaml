apiVersion: v2
name: nfd-subchart
description: The GPU Operator's two lists of tolerations, one for its operands and one in NFD's subchart.
version: 0.1.0
