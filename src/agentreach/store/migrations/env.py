from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table="reach_version")
context.run_migrations()
