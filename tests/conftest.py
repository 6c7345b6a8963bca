from hypothesis import settings

settings.register_profile("cotal", derandomize=True, deadline=None, database=None)
settings.load_profile("cotal")
