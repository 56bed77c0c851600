"""A Bulk FHIR R4 export. `reader.read` translates it, and each other module has one part of that."""
