"""Item-item models, the knowledge graph, features, the reward model and fusion."""
