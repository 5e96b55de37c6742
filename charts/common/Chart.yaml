apiVersion: v2
name: common
description: The templates and values that berth's charts share. Each chart links to this folder.
type: library
version: 0.1.0
