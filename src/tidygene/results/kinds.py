from tidygene.results.moderation import cannot_moderate as cannot_moderate  # TEMPORARY
