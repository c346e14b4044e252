apiVersion: v2
name: sub
version: 1.0.0
