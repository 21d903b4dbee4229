"""The archive's database, which is Postgres or SQLite. It knows nothing of Redis: `store/archived.py` joins the two.

rows        what is kept of one run, and how its contents are packed
schema      the tables, their version and their migrations
connection  transactions, the writers' lock, and what to say when the database does not answer
tables      reads and writes of single runs, and of their graphs
finding     lists, counts and groups of runs

Only `rows` can be imported without SQLAlchemy.
"""
