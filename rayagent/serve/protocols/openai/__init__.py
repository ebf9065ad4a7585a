"""OpenAI's API, with an agent's name as the model."""
