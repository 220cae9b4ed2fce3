resources: [replacements.yaml]
