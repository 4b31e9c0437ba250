apiVersion: v2
name: edera
description: Renders two of the Secrets as the first release's chart did.
version: 0.0.0
