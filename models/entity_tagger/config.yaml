kind: entity_tagger
