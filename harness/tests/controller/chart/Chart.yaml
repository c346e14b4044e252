apiVersion: v2
name: stamper
description: The test controller as a webhook, with a certificate from cert-manager.
version: 1.0.0
