apiVersion: v2
name: berth
description: microVM sandboxes for AI agents
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">= 1.25.0-0"
